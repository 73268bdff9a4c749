"""PGD and AutoAttack, the threat model, and the indicators of attack failure."""
