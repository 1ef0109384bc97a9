"""Great Expectations' settings. It reads them when it is imported."""

import os

os.environ["GX_ANALYTICS_ENABLED"] = "false"
