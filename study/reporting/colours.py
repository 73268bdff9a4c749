"""The figures' colours, which can be told apart under colour blindness (Okabe and Ito)."""

BLUE, ORANGE, PURPLE = "#0072b2", "#e69f00", "#cc79a7"
GREEN, RED, GREY = "#009e73", "#d55e00", "#8a919c"
REGIME_COLOURS = {"under": BLUE, "critical": ORANGE, "over": PURPLE}
