#include "runtime/checkpoint/pickle.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/checkpoint/byte_reader.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;
using Values = std::vector<const PickleValue*>;

// An opcode adds at most one value, so this bounds memory. A tensor takes about 35.
constexpr int kMostOpcodes = 1 << 22;
constexpr size_t kLongestGlobal = 256;

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95
};

void Require(bool holds, std::string_view problem) {
  if (!holds) throw Error(fmt::format("its pickle is damaged: {}", problem));
}

// From little-endian two's complement of any length.
PickleValue LongInteger(std::string_view bytes) {
  if (bytes.size() > sizeof(int64_t)) return {};
  int64_t number = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
  std::memcpy(&number, bytes.data(), bytes.size());
  return {.kind = Kind::kInteger, .integer = number};
}

}  // namespace

class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view bytes, const GlobalCheck& check_global)
      : pickle_(pickle), reader_(bytes, "its pickle"), check_global_(check_global) {}

  const PickleValue* Run() {
    if (reader_.Read<Opcode>() != Opcode::kProto || reader_.Read<uint8_t>() > 5) {
      throw Error("its pickle is not of protocol 2, 3, 4 or 5");
    }
    for (int count = 0; count < kMostOpcodes; ++count) {
      const auto opcode = reader_.Read<Opcode>();
      if (opcode == Opcode::kStop) return &Top();
      Step(opcode);
    }
    throw Error(fmt::format("its pickle is too long: it has over {} opcodes", kMostOpcodes));
  }

 private:
  void Step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
        // clang-format off
      case kNone:            return Push({});
      case kBinFloat:        return PushOpaque(sizeof(double));
      case kShortBinBytes:   return PushOpaque(reader_.Read<uint8_t>());
      case kBinBytes:        return PushOpaque(reader_.Read<uint32_t>());
      case kNewFalse:        return PushInteger(0);
      case kNewTrue:         return PushInteger(1);
      case kBinInt1:         return PushInteger(reader_.Read<uint8_t>());
      case kBinInt2:         return PushInteger(reader_.Read<uint16_t>());
      case kBinInt:          return PushInteger(reader_.Read<int32_t>());
      case kLong1:           return Push(LongInteger(reader_.Take(reader_.Read<uint8_t>())));
      case kShortBinUnicode: return PushString(reader_.Read<uint8_t>());
      case kBinUnicode:      return PushString(reader_.Read<uint32_t>());

      case kMark:            return marks_.push_back(stack_.size());
      case kEmptyTuple:      return Push({.kind = Kind::kTuple});
      case kTuple1:          return Push({.kind = Kind::kTuple, .items = Pop(1)});
      case kTuple2:          return Push({.kind = Kind::kTuple, .items = Pop(2)});
      case kTuple3:          return Push({.kind = Kind::kTuple, .items = Pop(3)});
      case kTuple:           return Push({.kind = Kind::kTuple, .items = PopToMark()});
      case kEmptyList:       return Push({.kind = Kind::kList});
      case kAppend:          return Append(Pop(1));
      case kAppends:         return Append(PopToMark());
      case kEmptyDict:       return Push({.kind = Kind::kDict});
      case kSetItem:         return SetItems(Pop(2));
      case kSetItems:        return SetItems(PopToMark());

      case kBinPut:          return Remember(reader_.Read<uint8_t>());
      case kLongBinPut:      return Remember(reader_.Read<uint32_t>());
      case kMemoize:         return Remember(memo_.size());
      case kBinGet:          return Recall(reader_.Read<uint8_t>());
      case kLongBinGet:      return Recall(reader_.Read<uint32_t>());

      case kGlobal:          return PushGlobalFromLines();
      case kStackGlobal:     return PushGlobalFromStack();
      case kReduce:          return PushCall();
      case kBinPersId:       return Push({.kind = Kind::kPersistent, .items = Pop(1)});
      case kBuild:           return DropAttributes();
      case kFrame:           reader_.Read<uint64_t>(); return;  // Only a hint for buffering.
      // clang-format on
      default:
        throw Error(fmt::format("its pickle has opcode {:#04x}, which is not allowed",
                                static_cast<int>(opcode)));
    }
  }

  void Push(PickleValue value) {
    stack_.push_back(&pickle_.values_.emplace_back(std::move(value)));
  }
  void PushInteger(int64_t number) { Push({.kind = Kind::kInteger, .integer = number}); }
  void PushString(size_t size) { Push({.kind = Kind::kString, .text = reader_.Take(size)}); }

  void PushOpaque(size_t size) {
    reader_.Take(size);
    Push({});
  }

  void PushGlobalFromLines() {
    const std::string_view module = reader_.TakeLine();
    PushGlobal(module, reader_.TakeLine());
  }

  void PushGlobalFromStack() {
    const Values parts = Pop(2);
    Require(parts[0]->kind == Kind::kString && parts[1]->kind == Kind::kString,
            "a global's name is not a string");
    PushGlobal(parts[0]->text, parts[1]->text);
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    Require(module.size() + name.size() < kLongestGlobal, "a global's name is too long");
    std::string& global = pickle_.global_names_.emplace_back(fmt::format("{}.{}", module, name));
    // It may be shown on a terminal.
    std::ranges::replace_if(
        global, [](unsigned char letter) { return std::isprint(letter) == 0; }, '?');
    check_global_(global);
    Push({.kind = Kind::kGlobal, .text = global});
  }

  void PushCall() {
    Values parts = Pop(2);
    Require(parts[0]->kind == Kind::kGlobal && parts[1]->kind == Kind::kTuple,
            "a call needs a global and a tuple");
    Push({.kind = Kind::kCall, .items = std::move(parts)});
  }

  void DropAttributes() {
    Pop(1);
    Require(Top().kind == Kind::kCall, "it sets attributes on a plain value");
  }

  void Append(const Values& items) {
    PickleValue& list = Top();
    Require(list.kind == Kind::kList, "it appends to what is not a list");
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void SetItems(const Values& keys_and_values) {
    PickleValue& dict = Top();
    Require(dict.kind == Kind::kDict || dict.kind == Kind::kCall,
            "it sets items of what is not a dict");
    Require(keys_and_values.size() % 2 == 0, "a key has no value");
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      dict.entries.push_back({keys_and_values[i], keys_and_values[i + 1]});
    }
  }

  void Remember(size_t index) { memo_[index] = &Top(); }

  void Recall(size_t index) {
    const auto found = memo_.find(index);
    Require(found != memo_.end(), "it recalls a value that it never stored");
    stack_.push_back(found->second);
  }

  // Values under the latest mark are out of reach, so a mark never lies beyond the stack.
  void RequireValues(size_t count) const {
    Require(count <= stack_.size() - (marks_.empty() ? 0 : marks_.back()),
            "an opcode lacks its operands");
  }

  PickleValue& Top() {
    RequireValues(1);
    return *stack_.back();
  }

  // In the order in which they were pushed.
  Values Pop(size_t count) {
    RequireValues(count);
    Values values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  Values PopToMark() {
    Require(!marks_.empty(), "an opcode lacks its mark");
    Values values = Pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return values;
  }

  Pickle& pickle_;
  ByteReader reader_;
  const GlobalCheck& check_global_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, PickleValue*> memo_;
};

Pickle::Pickle(std::string_view bytes, const GlobalCheck& check_global)
    : root_(Machine(*this, bytes, check_global).Run()) {}

}  // namespace outrider
