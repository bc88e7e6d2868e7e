#pragma once

#include "server/text/text_model.h"

namespace outrider::test {

// A model whose tokens are bytes, and whose template shows all that it was given.
inline TextModel ByteModel(int context) {
  return {.tokenizer = Tokenizer::Bytes(),
          .chat_template = ChatTemplate("{% for m in messages %}<{{ m.role }}>{{ m.content }}"
                                        "{% endfor %}{{ extra }}"
                                        "{% if add_generation_prompt %}<go>{% endif %}"),
          .end_tokens = {2},
          .vocabulary = 300,
          .context = context};
}

}  // namespace outrider::test
