#include "from_the_target.h"
#include "outrider/plugin.h"

OUTRIDER_PLUGIN(outsiders::Neighbour, outsiders::RunnerUp)
