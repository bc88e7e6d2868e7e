#include "server/commands/bench/prompts.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <random>

#include "server/commands/bench/text.h"
#include "server/text/tokenizer/utf8.h"
#include "tests/support/errors.h"
#include "tests/support/saved_forms.h"
#include "tests/support/temp_dir.h"

namespace outrider::bench {
namespace {

using test::CheckError;

// A line for each prompt: its source, "bare" if it is, and its fields.
std::string Read(const std::string& name, std::string_view bytes) {
  const test::TempDir folder;
  std::string text;
  for (const Prompt& prompt : ReadPrompts(folder.Write(name, bytes))) {
    text += prompt.source + (prompt.is_bare ? " bare " : " ") +
            boost::json::serialize(prompt.fields) + '\n';
    BOOST_TEST(utf8::ValidLength(prompt.Excerpt()) == prompt.Excerpt().size());
  }
  return text;
}

// For text within the basic plane.
std::string Utf16(std::string_view text, bool big_endian) {
  std::string bytes;
  while (!text.empty()) {
    const auto [code, size] = utf8::First(text);
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
      bytes += static_cast<char>(code >> shift);
    text.remove_prefix(size);
  }
  return bytes;
}

void CheckEveryForm(const std::string& name, const std::string& text, const std::string& expected) {
  for (const std::string& saved : test::SavedForms(text)) {
    for (const std::string& bytes : {saved, Utf16(saved, false), Utf16(saved, true)}) {
      BOOST_TEST(Read(name, bytes) == expected);
    }
  }
}

BOOST_AUTO_TEST_SUITE(prompt_files)

BOOST_AUTO_TEST_CASE(PlainTextHasAPromptOnEachLine) {
  CheckEveryForm("p.txt", "[INST] Café?\n\n \t\n{name} is \n",
                 R"(p.txt:1 bare {"prompt":"[INST] Café?"}
p.txt:4 bare {"prompt":"{name} is"}
)");
}

BOOST_AUTO_TEST_CASE(JsonLinesAreCompletionsOrChats) {
  CheckEveryForm("p", R"({"prompt": "é", "body": 1, "messages": null}

{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}
{"custom_id": "1", "body": {"prompt": [1, 2]}}
{"prompt": ["a", "b"]}
{"question_id": 1, "turns": ["first", "second"]}
{"messages": [{"role": "assistant", "content": "a"}], "continue_final_message": true}
"bare")",
                 R"(p:1 {"prompt":"é","body":1}
p:3 {"messages":[{"role":"user","content":"q"}]}
p:4 {"prompt":[1,2]}
p:5 {"prompt":"a"}
p:5 {"prompt":"b"}
p:6 bare {"prompt":"first"}
p:7 {"messages":[{"role":"assistant","content":"a"}],"continue_final_message":true}
p:8 bare {"prompt":"bare"}
)");
}

BOOST_AUTO_TEST_CASE(ShareGptIsAnArray) {
  CheckEveryForm(
      "p.json", R"([
  {"id": "a", "conversations": []},
  {
    "conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "q"},
                      {"from": "GPT", "value": "a"}]
  }
]
)",
      R"(p.json:3 {"messages":[{"role":"system","content":"s"},{"role":"user","content":"q"}]}
)");
}

BOOST_AUTO_TEST_CASE(EveryFormKeepsItsSettings) {
  const auto fields = [](std::string_view line) {
    const test::TempDir folder;
    return ReadPrompts(folder.Write("p.jsonl", line)).at(0).fields;
  };
  const auto check = [&](std::string_view line, std::string_view expected) {
    BOOST_TEST((fields(line) == boost::json::parse(expected).as_object()), line);
  };
  check(R"({"turns": ["q"], "category": "c", "extra_body": {"top_k": 3}, "output_tokens": 9})",
        R"({"prompt": "q", "top_k": 3, "max_tokens": 9})");
  for (const std::string question : {R"("prompt": "q")", R"("turns": ["q"])",
                                     R"("conversations": [{"from": "human", "value": "q"}])"}) {
    check("{" + question + R"(, "system": "s", "tools": "[{\"name\": \"f\"}]"})",
          R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}],
              "tools": [{"type": "function", "function": {"name": "f"}}]})");
  }
}

BOOST_AUTO_TEST_CASE(AnArrayOfStringsNeedsNoEnding) {
  BOOST_TEST(Read("p.txt", "[\n\"a\"\n]") == "p.txt:2 bare {\"prompt\":\"a\"}\n");
}

BOOST_AUTO_TEST_CASE(JoinedFilesKeepTheirMarksOut) {
  BOOST_TEST(Read("p.jsonl", "\uFEFF\"a\"\r\uFEFF\"b\"") == Read("p.jsonl", "\"a\"\n\"b\""));
}

BOOST_AUTO_TEST_CASE(ABadLineIsNamed) {
  const std::string good = "{\"prompt\": \"a\"}\n";
  const auto refused = [&](const std::string& line, std::string_view problem) {
    CheckError([&] { Read("p.txt", good + "\n" + line + "\n" + good); },
               {"p.txt, line 3: ", problem});
  };
  refused(R"({"prompt": "cut)", "not valid JSON");
  refused(R"({"prompt": "cut")", "not valid JSON");
  refused("words", "not valid JSON");
  refused("{", "in record 2");
  refused(R"({"conversations": [{"from": "Ann", "value": "q"}]})", "must be human");
  refused(R"({"text": "a"})", R"(with "prompt", "messages")");
  refused(R"({"prompt": ""})", "not empty");
  refused(R"({"prompt": 1})", "must be text");
  refused(R"({"messages": []})", "not empty");
  refused(R"({"messages": ["a"]})", R"(needs "role")");
  refused(R"({"prompt": "a", "temperature": "hot"})", "must be a number");
  refused(R"({"turns": [1]})", "must be text");
  refused("caf\xE9", "not UTF-8");
  refused(std::string("a\0b", 3), "not UTF-8");
  CheckError([&] { Read("p.txt", "My prompts\n" + good + good); }, {"line 1: not valid JSON"});
  CheckError([&] { Read("p.json", "[\n{\n\"a\": 1,\n\"b\" 2}]"); },
             {"line 2: not valid JSON", "record 1, seen at line 4"});
  CheckError([&] { Read("p.json", "\n[" + good); }, {"line 2: ", "never closed"});
  CheckError([&] { Read("p.txt", Utf16("\uFEFFa\nb", false) + "c"); }, {"line 2: not UTF-16"});
  CheckError([] { Read("p.txt", " \n"); }, {"holds no prompts"});
  CheckError([] { Read("p.csv", "id,prompt\n"); }, {"is a table"});
}

BOOST_AUTO_TEST_CASE(DamageGivesPromptsOrAnError) {
  const std::string text = R"([{"prompt": ["é"]}, {"messages": [{"role": "user", "content": [1]}]},
{"body": {"turns": ["a"]}}, {"conversations": [{"from": "human", "value": "q"}]}])";
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string damaged = text;
    damaged.replace(random() % text.size(), random() % 6, text, random() % text.size(),
                    random() % 6);
    try {
      Read("p.json", damaged);
    } catch (const Error& error) {
      BOOST_TEST(std::string_view(error.what()).find("p.json, line ") != std::string::npos,
                 error.what());
      ++refused;
    }
  }
  BOOST_TEST((refused > 100 && refused < 1000));
}

BOOST_AUTO_TEST_CASE(ShownTextHasNoControlsAndIsValid) {
  BOOST_TEST(OneLine("a\x1b[0m\n\xC2\x9B\xFF!") == "a [0m  \uFFFD!");
  BOOST_TEST(OneLine("ééé", 2) == "éé…");
  BOOST_TEST(OneLine("éé", 2) == "éé");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::bench
