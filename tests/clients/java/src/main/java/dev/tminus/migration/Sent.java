package dev.tminus.migration;

/** An acknowledged message. It is routed if the client chose its queue. */
record Sent(String key, String broker, boolean isRouted) {}
