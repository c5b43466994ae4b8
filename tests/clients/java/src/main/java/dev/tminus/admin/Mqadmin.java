package dev.tminus.admin;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin's own main method, without the cost of a JVM for each command. */
final class Mqadmin extends MQAdminStartup {
    private static final PrintStream LOG = System.err;
    private static final int ATTEMPTS = 3;
    private static final Pattern TIMEOUT = Pattern.compile("RemotingTimeoutException|call timeout");
    private static final Pattern REFUSAL = Pattern.compile("CODE: (-?\\d+) +DESC: (.*?)( BROKER: .*)?$", Pattern.MULTILINE);

    private Mqadmin() {}

    /**
     * What the command prints, with single spaces. A stack trace becomes one line. The tool's timeouts
     * are fixed at a few seconds, which a starved JVM can spend on loading classes, so a command that
     * times out is run again.
     */
    static synchronized List<String> run(String commandLine) throws InterruptedException {
        for (int attempt = 1; ; attempt++) {
            var out = new ByteArrayOutputStream();
            var errors = new ByteArrayOutputStream();
            System.setOut(new PrintStream(out, true, UTF_8));
            System.setErr(new PrintStream(errors, true, UTF_8));
            // Some commands keep a client that they have shut down, so each run needs new ones.
            SUB_COMMANDS.clear();
            long start = System.currentTimeMillis();
            finish(new Thread(() -> main(commandLine.split(" "))));
            String trace = errors.toString(UTF_8);
            LOG.printf("%d ms: %s%n%s", System.currentTimeMillis() - start, commandLine, trace);
            if (attempt == ATTEMPTS || !TIMEOUT.matcher(trace).find()) {
                Stream<String> printed = out.toString(UTF_8).lines().filter(line -> !line.isBlank())
                    .map(line -> line.strip().replaceAll("\\s+", " "));
                return Stream.concat(printed, trace.isEmpty() ? Stream.empty() : Stream.of(summary(trace))).toList();
            }
        }
    }

    /** With its work done, a client often waits three seconds for an idle thread. This ends that wait. */
    private static void finish(Thread command) throws InterruptedException {
        command.start();
        for (command.join(20); command.isAlive(); command.join(20)) {
            if (Arrays.stream(command.getStackTrace()).anyMatch(frame -> frame.toString().contains("NettyRemotingClient.shutdown("))) {
                command.interrupt();
            }
        }
    }

    private static String summary(String trace) {
        var refusal = REFUSAL.matcher(trace);
        if (refusal.find()) {
            return Output.FAILS + " with code " + refusal.group(1) + ": " + refusal.group(2);
        }
        String cause = trace.substring(Math.max(0, trace.lastIndexOf("Caused by: ")));
        return Output.FAILS + ": " + cause.lines().findFirst().orElseThrow().replaceFirst("^.*?Exception: ", "");
    }
}
