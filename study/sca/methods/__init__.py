"""The attack methods: networks, their ensemble, and the classical attacks."""
