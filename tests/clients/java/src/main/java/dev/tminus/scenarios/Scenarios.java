package dev.tminus.scenarios;

import static java.util.Map.entry;

import dev.tminus.scenarios.Program.Scenario;
import java.util.Map;

/** The scenarios that the Java clients 4.9 and 5 both play, from the same classes. Alone, they are java-4. */
public final class Scenarios {
    static final Map<String, Scenario> COMMON = Map.ofEntries(
        entry("broadcast", Groups::broadcast),
        entry("compression", Sends::compression),
        entry("delays", Delays::levels),
        entry("large", Sends::large),
        entry("lite-pull", Pulls::litePull),
        entry("namespaces", Groups::namespaces),
        entry("orderly", Groups::orderly),
        entry("pull", Pulls::pull),
        entry("rebalance", Groups::rebalance),
        entry("request-reply", Replies::requestReply),
        entry("retries", Retries::concurrent),
        entry("retries-orderly", Retries::orderly),
        entry("retries-pull", Retries::pull),
        entry("selectors", Sends::selectors),
        entry("sends", Sends::kinds),
        entry("sql", Filters::sql),
        entry("tags", Filters::tags),
        entry("timers", Delays::timerProperties),
        entry("trace", Traces::trace),
        entry("transactions", Transactions::outcomes),
        entry("transactions-delayed", Transactions::delayed));

    private Scenarios() {}

    public static void main(String[] args) {
        Program.play("java-4", args[0], COMMON);
    }
}
