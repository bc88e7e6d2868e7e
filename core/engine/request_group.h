#pragma once

#include <utility>
#include <vector>

#include "outrider/noise.h"
#include "outrider/request.h"

namespace outrider {

// What one client asks for at once: `n` answers, or choices, to each of its prompts. A prompt is
// stored once, and computed by its first choice, which alone reports its logprobs. The others start
// after that, and find it in the prefix cache.
struct RequestGroup {
  static RequestGroup Of(Request request) {
    RequestGroup group;
    group.prompts.push_back(std::exchange(request.prompt, {}));
    group.common = std::move(request);
    return group;
  }

  int Size() const { return n * static_cast<int>(prompts.size()); }

  // The n choices of the first prompt come first.
  Request Choice(int index) const {
    Request choice = common;
    choice.id += index;
    choice.prompt = prompts[index / n];
    if (index % n > 0) choice.prompt_logprobs.reset();
    // With a client's seed, a prompt's first choice is the answer that it gets alone.
    const int draw = common.seeded ? index % n : index;
    if (draw > 0) choice.sampling.seed = RandomBits(common.sampling.seed, draw);
    return choice;
  }

  // It has no prompt. Its id is the first choice's, and the others' follow.
  Request common;
  std::vector<std::vector<TokenId>> prompts;
  int n = 1;
};

}  // namespace outrider
