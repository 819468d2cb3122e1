"""The parking world: kerbside spaces, their turnover, and drivers who search for one."""
