#include <fmt/core.h>

#include "server/commands/bench/prompts.h"

namespace outrider::bench {
namespace {

// Model-written. They range from open text, which drafts badly, to edits, which draft well.
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
constexpr std::string_view kQuestions[] = {
    "Why does the Moon look larger near the horizon?",
    "Explain the difference between a virus and a bacterium to a ten-year-old.",
    "What should I check before buying a used bicycle?",
    "Plan a weekend of cheap vegetarian meals for two people.",
    "Write the opening of a story about a lighthouse keeper who collects maps.",
    "Write a short poem about the first cold morning of autumn.",
    "Draft a polite email that asks a supplier why an order is two weeks late.",
    "Suggest five names for a bakery by a harbour, with a reason for each.",
    "Write a Python function that merges two sorted lists, with a docstring.",
    "Write an SQL query that finds the three best-selling products of each month.",
    "Add type hints to this function, and repeat all of it:\ndef average(values):\n    "
    "total = 0\n    for value in values:\n        total += value\n    return total / "
    "len(values)",
    "What does this shell command do, step by step? find . -name '*.log' -mtime +7 | "
    "xargs gzip",
    "A train covers 180 km in 2.5 hours, and then 120 km in 1.5 hours. What is its "
    "average speed? Show your steps.",
    "A shop takes 20% off a price of 85, and then adds 10% tax. What does the customer "
    "pay? Show your steps.",
    "Solve 3x + 7 = 5x - 9, and check the answer.",
    "Translate into French: The museum is closed on Mondays, but its garden stays open "
    "until sunset all year.",
    "Translate into English: Der Zug nach Hamburg fährt heute wegen Bauarbeiten zwanzig "
    "Minuten später von Gleis vier ab.",
    "Summarize in two sentences: The town council voted on Tuesday to replace the old "
    "river bridge, which has been closed to trucks since spring. Work starts in March and"
    " should take fourteen months. A ferry will carry people and bicycles in the "
    "meantime, while cars must use the ring road. Shop owners on the east bank fear a "
    "loss of trade, and have asked for lower rents until the new bridge opens.",
    "Correct the spelling, and repeat the whole text: Our libary will be closed on "
    "Wensday for repairs to the roof. Books that are due on that day may be returned "
    "untill Friday without a fine. We apologise for any inconveniance, and thank you for "
    "your patients.",
    "Return the product, the quantity, the price and the date as JSON: On 14 May the "
    "workshop ordered twelve oak boards at 18.50 each, to be delivered to the side "
    "entrance.",
    "Answer from this text alone. Text: Sourdough rises because wild yeasts turn sugars "
    "into gas, while bacteria make the acids that give it its taste. A cool dough rises "
    "slowly and tastes more sour. Question: How can a baker make the bread more sour, and"
    " why does that work?",
    "List the planets in order from the Sun, with one fact about each.",
    "Compare renting and buying a home, in a table of advantages and drawbacks.",
    "A customer writes: my password reset link has expired three times. Reply as the "
    "support team.",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

}  // namespace

std::vector<Prompt> BuiltInPrompts() {
  std::vector<Prompt> prompts;
  for (const std::string_view question : kQuestions) {
    prompts.push_back(BarePrompt(fmt::format("built-in:{}", prompts.size() + 1), question));
  }
  return prompts;
}

}  // namespace outrider::bench
