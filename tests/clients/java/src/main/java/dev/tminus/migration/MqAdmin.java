package dev.tminus.migration;

import static dev.tminus.migration.Checks.await;
import static dev.tminus.migration.Checks.check;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.LocalTime;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Stock mqadmin, run in this process to save a JVM's start for each command. */
final class MqAdmin {
    private final String nameServer;

    MqAdmin(String nameServer) {
        this.nameServer = nameServer;
    }

    /** Returns what it printed. Failures go to standard error. */
    String run(String command) throws InterruptedException {
        var output = new ByteArrayOutputStream();
        PrintStream original = System.out;
        System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
        try {
            var thread = new Thread(() -> MQAdminStartup.main((command + " -n " + nameServer).split(" ")));
            thread.start();
            while (thread.isAlive() && !isShuttingDown(thread)) {
                thread.join(20);
            }
        } finally {
            System.setOut(original);
        }
        String text = output.toString(StandardCharsets.UTF_8);
        System.err.println(LocalTime.now() + " $ mqadmin " + command + "\n" + text);
        return text;
    }

    /** A command has printed everything by then, and its client can take 3 s to stop. */
    private static boolean isShuttingDown(Thread command) {
        return Arrays.stream(command.getStackTrace()).anyMatch(
            frame -> frame.getClassName().endsWith(".DefaultMQAdminExt") && frame.getMethodName().equals("shutdown"));
    }

    List<List<String>> rows(String command) throws InterruptedException {
        return run(command).lines().map(line -> List.of(line.trim().split("\\s*:\\s+|[\\s,]+"))).toList();
    }

    void change(String command) throws InterruptedException {
        check(run(command).contains("success"), "success of " + command);
    }

    void awaitRoute(String topic, String broker) throws Exception {
        await(broker + " in the route of " + topic, () -> run("topicRoute -t " + topic).contains(broker));
    }

    /** Timers that wait on an Apache broker, whether or not they have reached its wheel. */
    long timers(String address) throws InterruptedException {
        var counts = rows("brokerStatus -b " + address).stream()
            .filter(row -> List.of("timerCongestNum", "timerOffsetBehind").contains(row.get(0))).toList();
        check(counts.size() == 2, "timer counts in brokerStatus");
        return counts.stream().mapToLong(row -> Long.parseLong(row.get(1))).sum();
    }

    /** Whether an Apache broker has stored the timer with this key more than once. */
    boolean hasRolled(String key) throws InterruptedException {
        return rows("queryMsgByKey -t rmq_sys_wheel_timer -k " + key).stream()
            .filter(row -> row.get(0).matches("[0-9A-F]{32,}")).count() > 1;
    }

    boolean areLevelsDone(String address) throws InterruptedException {
        var levels = rows("brokerStatus -b " + address).stream()
            .filter(row -> row.get(0).startsWith("scheduleMessageOffset_")).toList();
        return !levels.isEmpty() && levels.stream().allMatch(row -> row.get(1).equals(row.get(2)));
    }

    /** Whether the group has committed all of its queues on one broker. */
    boolean isConsumed(String group, String broker) throws InterruptedException {
        var queues = rows("consumerProgress -g " + group).stream()
            .filter(row -> row.size() > 5 && row.get(1).equals(broker)).toList();
        return queues.stream().anyMatch(row -> row.get(0).equals(Shop.TOPIC))
            && queues.stream().allMatch(row -> row.get(5).equals("0"));
    }
}
