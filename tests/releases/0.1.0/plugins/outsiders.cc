#include "block.h"
#include "medusa.h"
#include "outrider/plugin.h"
#include "tables.h"

OUTRIDER_PLUGIN(outsiders::Medusa, outsiders::Block, outsiders::Learner)
