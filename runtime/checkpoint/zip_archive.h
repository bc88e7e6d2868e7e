#pragma once

#include <map>
#include <string_view>

namespace outrider {

// How a ZIP archive begins.
inline constexpr std::string_view kZipEntrySignature = "PK\3\4";

// Each entry's contents by its name. Both point into the archive.
using ZipEntries = std::map<std::string_view, std::string_view>;

// Lists a ZIP or ZIP64 archive without touching its entries' contents, so checksums go unchecked.
// Throws Error if it is damaged or an entry is compressed; the caller adds the file's name.
ZipEntries ListZipEntries(std::string_view archive);

}  // namespace outrider
