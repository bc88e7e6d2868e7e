#pragma once

#include "curve.h"

namespace outrider::adaptive {

// The share of a mixture's experts that a pass reads. With no `shares`, that is always 0.
struct ExpertUse {
  double Share(int requests, double rows) const;
  // Moves toward what a pass really read.
  void Correct(int requests, double rows, double share);

  // By rows that each belong to a request of their own.
  Curve shares;
  // What a request's further row counts as. Neighbouring tokens tend to choose the same experts.
  double novelty = 1;
};

}  // namespace outrider::adaptive
