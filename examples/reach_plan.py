"""A reach plan from a visitor log. The log here is made up; yours may be a CSV or Parquet path."""

import numpy as np
import pandas as pd

from sfv_gym.community import plan_reach

# The busiest store has the fewest customers, so following the traffic wastes visits.
rng = np.random.default_rng(0)
stores = {"station": (300, 3000), "mall": (2000, 1500), "airport": (8000, 1000)}
log = pd.concat(
    pd.DataFrame({"store": store, "visitor": [f"{store}-{i}" for i in rng.integers(size, size=n)]})
    for store, (size, n) in stores.items()
)

plan = plan_reach(log, community="store", member="visitor", budget=1500)
print(plan.to_frame().round().to_string(index=False))
print(f"The plan should meet {plan.reach:.0f} people.")
print(f"A split by traffic should meet {plan.proportional_reach:.0f}.")
