#define BOOST_TEST_MODULE outrider
#include <boost/test/unit_test.hpp>
