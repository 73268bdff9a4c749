"""Adversarial robustness: images, networks, attacks, indicators of attack failure, one trial."""
