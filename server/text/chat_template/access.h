#pragma once

#include <string_view>

#include "server/text/chat_template/value.h"

// Reaching into values. What is not there is undefined; reaching into that throws Fault.
namespace outrider::jinja {

// `subject.name`: a method if there is one, else an item.
Value GetAttribute(const Value& subject, std::string_view name);

// `subject[key]`: an item if there is one, else a method.
Value GetItem(const Value& subject, const Value& key);

// `subject[start:stop:step]`, with none for a part that is left out.
Value Slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

bool IsIterable(const Value& value);

// The list of what a loop visits: items, keys or characters, and nothing of the undefined.
Value ToList(const Value& iterable);

size_t Length(const Value& iterable);

}  // namespace outrider::jinja
