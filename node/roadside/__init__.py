"""The roadside unit: the daemon plus the advisor, its console, and the Pattern Match Controller."""
