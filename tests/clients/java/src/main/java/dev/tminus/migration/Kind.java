package dev.tminus.migration;

/** The messages that the shop sends in turn. A message's tag is its kind. */
enum Kind { PLAIN, LEVEL, TIMER, FAILS_ONCE }
