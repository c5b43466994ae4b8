package dev.tminus.migration;

import static dev.tminus.migration.Checks.await;
import static dev.tminus.migration.Checks.check;
import static dev.tminus.migration.Shop.TOPIC;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;

/** Follows docs/migration.md under steady traffic. tests/scenarios/migrate runs the servers. */
public final class Migration {
    private static final String OLD = "broker-a";
    private static final String OLD_ADDRESS = "127.0.0.1:10911";
    private static final String NEW = "tminus-0";
    private static final String NEW_ADDRESS = "127.0.0.1:11011";
    private static final String APACHE_NAME_SERVER = "127.0.0.1:9876";
    private static final String TMINUS_NAME_SERVER = "127.0.0.1:9976";
    private static final int QUEUES = 4;
    private static final String SHAPE = " -r " + QUEUES + " -w " + QUEUES;

    private final PrintStream script = System.out;
    private final BufferedReader answers = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    private final MqAdmin mqadmin = new MqAdmin(APACHE_NAME_SERVER);
    private Shop shop;
    private Group billing;
    /** A group that is not running while its topic moves. */
    private Group nightly;
    private String recallHandle;
    private int sentBeforeSwitch;

    public static void main(String[] arguments) {
        try {
            var migration = new Migration();
            migration.runOnApache();
            migration.addTminus();
            migration.switchTopic();
            migration.drain();
            migration.closeOldBroker();
            migration.carryOver();
            migration.stopOldBroker();
            migration.leaveApache();
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        Runtime.getRuntime().halt(0);
    }

    private void runOnApache() throws Exception {
        for (String topic : List.of(TOPIC, "forgotten")) {
            mqadmin.change("updateTopic -b " + OLD_ADDRESS + " -t " + topic + SHAPE);
            mqadmin.awaitRoute(topic, OLD);
        }
        shop = new Shop(APACHE_NAME_SERVER);
        // In an empty Apache queue, a new group can skip a message that arrives as it starts.
        for (int queue = 0; queue < QUEUES; queue++) {
            shop.send(Kind.PLAIN, OLD, queue);
        }
        billing = new Group("billing", APACHE_NAME_SERVER, true);
        nightly = new Group("nightly", APACHE_NAME_SERVER, false);
        nightly.awaitAll(shop.sent());
        nightly.stop();
        shop.open();
        var inAnHour = new Message(TOPIC, "recalled".getBytes(StandardCharsets.UTF_8));
        inAnHour.setDelayTimeSec(3600);
        recallHandle = shop.producer.send(inAnHour).getRecallHandle();
        await("traffic on the old broker", () -> shop.sent().size() >= 20);
    }

    private void addTminus() throws Exception {
        ask("start tminus");
        await("Tminus in the cluster", () -> mqadmin.rows("clusterList").stream()
            .anyMatch(row -> row.containsAll(List.of("DefaultCluster", NEW, NEW_ADDRESS))));
        check(shop.sentTo(NEW, 0) == 0, "no sends to Tminus before it has the topic");
        for (String group : List.of("billing", "nightly")) {
            mqadmin.change("updateSubGroup -b " + NEW_ADDRESS + " -g " + group);
        }
        mqadmin.change("updateTopic -b " + NEW_ADDRESS + " -t " + TOPIC + SHAPE);
        await("sends to Tminus", () -> shop.sentTo(NEW, 0) > 0);
        tell("Tminus has joined, and shares the sends");
    }

    private void switchTopic() throws Exception {
        mqadmin.change("updateTopic -b " + OLD_ADDRESS + " -t " + TOPIC + SHAPE + " -p 4");
        // The producer takes the queues in turn, so two rounds show that it has the new route.
        await("sends to Tminus alone", () -> shop.sentTo(OLD, shop.sent().size() - 4 * QUEUES) == 0);
        sentBeforeSwitch = shop.sent().size();
        tell("the topic is read-only on the old broker, and new sends go to Tminus");
    }

    private void drain() throws Exception {
        List<Sent> late = sendLate();
        billing.awaitAll(late);
        check(late.stream().allMatch(it -> billing.source(it).equals(OLD)), "delays and retries on the old broker");

        await("the waiting timer to show", () -> mqadmin.timers(OLD_ADDRESS) == 1);
        shop.producer.recallMessage(TOPIC, recallHandle);
        nightly.start();
        awaitDrained();
        tell("the old broker has delivered its levels, timers and retries");
    }

    private void closeOldBroker() throws Exception {
        mqadmin.change("updateBrokerConfig -b " + OLD_ADDRESS + " -k brokerPermission -v 4");
        await("sends to a topic that Tminus lacks to fail", () -> {
            try {
                shop.producer.send(new Message("forgotten", new byte[1]));
                return false;
            } catch (MQClientException e) {
                return e.getMessage().contains("No route info");
            }
        });
        var created = shop.producer.send(new Message("brand-new", new byte[1]));
        check(created.getMessageQueue().getBrokerName().equals(NEW), "a new topic on Tminus");
        mqadmin.awaitRoute("brand-new", NEW);

        billing.awaitAll(sendLate());
        // The consumer may still have the older route of its retry topic.
        await("a refused retry to move to Tminus", () -> {
            Sent failing = shop.send(Kind.FAILS_ONCE, OLD, 0);
            billing.awaitAll(List.of(failing));
            return billing.source(failing).equals(NEW);
        });
        awaitDrained();
        tell("the whole old broker is read-only: its delays fire, and its retries move to Tminus");
    }

    /** Stops the old broker while it is firing. Each message must have fired there, or be exported, and not both. */
    private void carryOver() throws Exception {
        nightly.stop();
        var backlog = new Backlog(shop, OLD);
        backlog.sendDistant();
        backlog.sendImminentTimers();
        billing.awaitAll(backlog.imminent().subList(0, Backlog.FIRED_BEFORE_STOP));
        await("timers to be rolled", () -> mqadmin.hasRolled(backlog.timerKey()));
        check(Tminus.export(APACHE_NAME_SERVER, OLD, true).errors().contains("has a master"), "no export of a master");
        backlog.sendImminentLevels();
        ask("restart the old broker as a slave");
        mqadmin.awaitRoute(TOPIC, OLD);

        check(!Tminus.export(APACHE_NAME_SERVER, OLD, false).succeeded(), "no export without the user's keys");
        var export = Tminus.export(APACHE_NAME_SERVER, OLD, true);
        check(export.succeeded() && export.errors().contains("1 for forgotten"), "an export, not " + export.errors());
        backlog.checkDistant(export.output());
        List<Sent> exported = backlog.imminent().stream().filter(it -> export.output().contains(it.key())).toList();
        List<Sent> fired = backlog.imminent().stream().filter(it -> !exported.contains(it)).toList();
        nightly.start();
        for (Group group : List.of(billing, nightly)) {
            group.awaitAll(fired);
        }
        await("the slave to be drained", () -> mqadmin.isConsumed("billing", OLD) && mqadmin.isConsumed("nightly", OLD));
        check(exported.stream().allMatch(it -> nightly.source(it) == null), "no exported message to have fired");

        long lines = export.output().lines().count();
        check(Tminus.load(TMINUS_NAME_SERVER, export.output()).equals("stored " + lines + " messages"), "an import");
        String again = Tminus.load(TMINUS_NAME_SERVER, Tminus.export(APACHE_NAME_SERVER, OLD, true).output());
        check(again.equals("stored 0 messages, " + lines + " known already"), "nothing new in a second export");
        for (Sent distant : backlog.distant()) {
            Tminus.fire(TMINUS_NAME_SERVER, distant.key());
        }
        for (List<Sent> carried : List.of(exported, backlog.distant())) {
            nightly.awaitAll(carried);
            check(carried.stream().allMatch(it -> nightly.source(it).equals(NEW)), "imported messages from Tminus");
        }
        tell(fired.size() + " messages fired on the old broker, and its other " + lines + " were carried over");
    }

    private void stopOldBroker() throws Exception {
        ask("stop the old broker");
        await("the old broker to leave", () -> !mqadmin.run("topicRoute -t " + TOPIC).contains(OLD));
        ask("restart the name server");
        mqadmin.awaitRoute(TOPIC, NEW);
        int sent = shop.sent().size();
        await("more traffic", () -> shop.sent().size() >= sent + 2 * Kind.values().length);
        shop.close();
        billing.awaitAll(shop.sent());
        nightly.awaitAll(shop.sent());
        check(shop.sentTo(OLD, sentBeforeSwitch) == 0, "no routed send to the old broker after the switch");
        tell("the old broker is gone, and Tminus has registered with a restarted name server");
        tell("both groups consumed all " + shop.sent().size() + " messages, " + shop.sentTo(NEW, 0) + " of them sent to Tminus");
    }

    private void leaveApache() throws Exception {
        await("the last commits", () -> mqadmin.isConsumed("billing", NEW));
        billing.stop();
        var moved = new Group("billing", TMINUS_NAME_SERVER, false);
        var movedShop = new Shop(TMINUS_NAME_SERVER);
        for (int queue = 0; queue < QUEUES; queue++) {
            movedShop.send(Kind.PLAIN, NEW, queue);
        }
        moved.awaitAll(movedShop.sent());
        check(moved.count() == QUEUES, "the group to resume where it was");
        tell("with Tminus as its name server, a group resumes where it was");
    }

    /** Sends to the old broker as a producer with an outdated route does, so these surely wait there now. */
    private List<Sent> sendLate() throws Exception {
        var late = new ArrayList<Sent>();
        for (Kind kind : Kind.values()) {
            late.add(shop.send(kind, OLD, 0));
        }
        return late;
    }

    private void awaitDrained() throws Exception {
        await("the old broker's delays", () -> mqadmin.timers(OLD_ADDRESS) == 0 && mqadmin.areLevelsDone(OLD_ADDRESS));
        for (String group : Set.of("billing", "nightly")) {
            await(group + " to drain the old broker", () -> mqadmin.isConsumed(group, OLD));
        }
    }

    private void ask(String step) throws Exception {
        script.println(step);
        check("done".equals(answers.readLine()), "the script to " + step);
    }

    private void tell(String news) {
        script.println("ok: " + news);
    }
}
