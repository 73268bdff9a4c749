"""Labelled images: the official MNIST and CIFAR-10 files, or a user's own."""
