package dev.tminus.spring;

import static dev.tminus.spring.SpringScenarios.bean;
import static dev.tminus.spring.SpringScenarios.template;

import dev.tminus.scenarios.Groups;
import dev.tminus.scenarios.Retries;
import dev.tminus.scenarios.Stage;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.springframework.messaging.support.MessageBuilder;

/** What annotated listeners get, and the template's own consumer. */
final class Consuming {
    private Consuming() {}

    static void broadcast(Stage stage) throws Exception {
        List.of("a", "b", "end").forEach(body -> template().syncSend(stage.topic, body));
        stage.note("one listener gets %s and the other %s",
            bean(Listeners.OneOfAll.class).untilEnd(), bean(Listeners.OtherOfAll.class).untilEnd());
    }

    static void rebalance(Stage stage) throws Exception {
        var first = bean(Listeners.FirstMember.class);
        var second = bean(Listeners.SecondMember.class);
        Stage.await("two queues each",
            () -> Groups.held(stage, first.consumer).size() == 2 && Groups.held(stage, second.consumer).size() == 2);
        Groups.sendToEachQueue(stage, template().getProducer(), "shared");
        stage.note("the first listener reads queues %s and the second %s",
            Groups.queuesRead(first, "shared", 2), Groups.queuesRead(second, "shared", 2));
        first.consumer.shutdown();
        Groups.sendToEachQueue(stage, template().getProducer(), "left");
        stage.note("when the first has left, the second reads %s", Groups.queuesRead(second, "left", 4));
    }

    static void orderly(Stage stage) throws Exception {
        for (int step = 0; step < 3; step++) {
            for (String key : List.of("a", "b", "c")) {
                template().syncSendOrderly(stage.topic, key + step, key);
            }
        }
        stage.note("sent by key, the queues give %s", Groups.byQueue(bean(Listeners.Orderly.class).take(9)));
    }

    static void retries(Stage stage) throws Exception {
        Retries.noteConcurrent(stage, template().syncSend(stage.topic, "poison"), bean(Listeners.Retries.class));
    }

    static void orderlyRetries(Stage stage) throws Exception {
        SendResult sent = template().syncSend(stage.topic, "poison");
        template().syncSend(stage.topic, "next");
        Retries.noteOrderly(stage, sent, bean(Listeners.OrderlyRetries.class));
    }

    static void tags(Stage stage) throws Exception {
        var tags = List.of("paid", "other", "shipped");
        tags.forEach(tag -> template().syncSend(stage.topic + ":" + tag, tag));
        template().syncSend(stage.topic + ":paid", "end");
        stage.note("of %s, paid || shipped gives %s", tags, bean(Listeners.Tags.class).untilEnd());
    }

    static void sql(Stage stage) throws Exception {
        for (int amount = 0; amount < 5; amount++) {
            template().send(stage.topic, MessageBuilder.withPayload("m" + amount)
                .setHeader("amount", amount).setHeader("region", amount == 3 ? "north" : null).build());
        }
        template().send(stage.topic, MessageBuilder.withPayload("end").setHeader("amount", 9).build());
        stage.note("amount > 1 AND region IS NULL gives %s", bean(Listeners.Sql.class).untilEnd());
    }

    static void litePull(Stage stage) throws Exception {
        List.of("a", "b", "c").forEach(body -> template().syncSend(stage.topic, body));
        var bodies = new ArrayList<String>();
        Stage.await("four messages", () -> {
            bodies.addAll(template().receive(String.class, 1000));
            return bodies.size() >= 4;
        });
        stage.note("the template receives %s", bodies);
    }
}
