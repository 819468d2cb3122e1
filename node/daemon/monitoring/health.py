"""The current warnings. `status` shows them, and changes are logged at a limited rate."""

import logging
import time

log = logging.getLogger(__name__)

LOG_INTERVAL_S = 300  # the minimum interval between logged warnings of one component


class Health:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # by component
        self._logged_s: dict[str, float] = {}
        self._logged_components: set[str] = set()  # those whose last log line was a warning

    def set_warning(self, component: str, warning: str | None) -> None:
        """Set the `warning` of `component`, or clear it with None."""
        if warning is None:
            self.warnings.pop(component, None)
            if component in self._logged_components:
                self._logged_components.remove(component)
                log.info("%s: recovered", component)
            return
        self.warnings[component] = warning
        now_s = time.monotonic()
        if (
            component not in self._logged_components
            and now_s >= self._logged_s.get(component, -LOG_INTERVAL_S) + LOG_INTERVAL_S
        ):
            self._logged_components.add(component)
            self._logged_s[component] = now_s
            log.warning("%s: %s", component, warning)
