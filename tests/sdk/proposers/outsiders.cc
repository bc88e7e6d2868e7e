#include "block.h"
#include "careless.h"
#include "from_the_target.h"
#include "medusa.h"
#include "outrider/plugin.h"
#include "tables.h"

OUTRIDER_PLUGIN(outsiders::Medusa, outsiders::Block, outsiders::Learner, outsiders::Neighbour,
                outsiders::RunnerUp, outsiders::Careless)
