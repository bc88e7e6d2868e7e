#include "core/internal/model.h"

#include <fmt/core.h>

#include "outrider/error.h"

namespace outrider {

void InternalModel::Accept(const RaggedRows& rows, std::span<const int32_t> kept) {
  std::vector<KvMove> moves;
  auto next = kept.begin();
  for (const RowGroup& group : rows.groups) {
    const auto pages = std::span(rows.pages).subspan(group.first_page, group.page_count);
    for (int index = group.first_row; index < group.first_row + group.row_count; ++index) {
      if (next == kept.end() || *next != index) continue;
      ++next;
      const Row& row = rows.rows[index];
      if (row.position < 0 || row.position > row.entry) {
        throw Error(fmt::format("entry {} cannot move to position {}", row.entry, row.position));
      }
      if (row.position == row.entry) continue;
      moves.push_back({PoolIndex(pages, row.entry), PoolIndex(pages, row.position)});
    }
  }
  if (next != kept.end()) throw Error("accepted rows must be rows of the pass, in rising order");
  if (!moves.empty()) MoveKv(moves);
}

}  // namespace outrider
