"""The parking application: reports of free kerbside spaces, and guidance to the best one."""
