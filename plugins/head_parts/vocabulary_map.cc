#include "vocabulary_map.h"

#include <fmt/format.h>

#include <cstring>

#include "outrider/error.h"

namespace outrider::heads {
namespace {

template <typename T>
int64_t Read(const StoredTensor& tensor, int index) {
  T value = 0;
  std::memcpy(&value, tensor.bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

// d2t holds offsets: the target's id less the draft's.
std::vector<TokenId> FromOffsets(const StoredTensor& d2t, int draft_vocabulary, int vocabulary) {
  const bool wide = d2t.type == DType::kInt64;
  if ((!wide && d2t.type != DType::kInt32) || d2t.shape != std::vector<int64_t>{draft_vocabulary}) {
    throw Error(fmt::format("d2t must be {} integers, one for each row of lm_head.weight",
                            draft_vocabulary));
  }
  std::vector<TokenId> ids;
  int64_t least = 0;
  for (int row = 0; row < draft_vocabulary; ++row) {
    const int64_t offset = wide ? Read<int64_t>(d2t, row) : Read<int32_t>(d2t, row);
    if (offset < least || offset >= vocabulary - row) {
      throw Error(fmt::format(
          "d2t[{}] is {}, but d2t must hold offsets that never fall and give ids below {}", row,
          offset, vocabulary));
    }
    ids.push_back(static_cast<TokenId>(row + offset));
    least = offset;
  }
  return ids;
}

void CheckMembers(const StoredTensor& t2d, const std::vector<TokenId>& ids, int vocabulary) {
  if (SizeOf(t2d.type) != 1 || t2d.shape != std::vector<int64_t>{vocabulary}) {
    throw Error(
        fmt::format("t2d must be {} booleans, one for each of the target's tokens", vocabulary));
  }
  auto next = ids.begin();
  for (TokenId id = 0; id < vocabulary; ++id) {
    const bool listed = next != ids.end() && *next == id;
    if (listed != (t2d.bytes[id] != std::byte{0})) {
      throw Error(fmt::format("d2t and t2d disagree on token {}", id));
    }
    if (listed) ++next;
  }
}

}  // namespace

std::vector<TokenId> ReadTargetIds(const Checkpoint& tensors, int draft_vocabulary, int vocabulary,
                                   const std::string& head_name) {
  std::vector<TokenId> ids;
  if (draft_vocabulary == vocabulary || tensors.Names().empty()) {
    // A dummy head's are spread evenly.
    for (int64_t row = 0; row < draft_vocabulary; ++row) {
      ids.push_back(static_cast<TokenId>(row * vocabulary / draft_vocabulary));
    }
    return ids;
  }
  const StoredTensor d2t = tensors.Get("d2t");
  try {
    ids = FromOffsets(d2t, draft_vocabulary, vocabulary);
    if (tensors.Has("t2d")) CheckMembers(tensors.Get("t2d"), ids, vocabulary);
  } catch (const Error& error) {
    throw Error(head_name + ": " + error.what());
  }
  return ids;
}

std::vector<int32_t> RowsOfTokens(std::span<const TokenId> target_ids, int vocabulary) {
  std::vector<int32_t> rows(vocabulary, -1);
  for (int row = 0; row < std::ssize(target_ids); ++row) rows[target_ids[row]] = row;
  return rows;
}

}  // namespace outrider::heads
