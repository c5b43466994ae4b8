// Lets a test drive the stock Node.js SDK. tests/clients/src/sdk.rs describes the commands.

import { createInterface } from 'node:readline';
import { ConsumeResult, FilterExpression, LitePushConsumerBuilder, MessageView, Producer, PushConsumer, SimpleConsumer } from 'rocketmq-client-nodejs';
import { FilterType, TransactionResolution } from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb';

interface Command {
  do: string;
  topic: string;
  body: string;
  group: string;
  tag?: string;
  keys?: string[];
  properties?: Record<string, string>;
  dueMs?: number;
  transaction?: string;
  filter?: string;
  sql?: boolean;
  handle: string;
  count: number;
  invisibleMs: number;
  ref: number;
  ms: number;
}

const { ACCESS_KEY: accessKey, SECRET_KEY: accessSecret } = process.env;
const options = {
  endpoints: process.argv[2],
  namespace: process.env.NAMESPACE ?? '',
  sslEnabled: false,
  requestTimeout: 10_000,
  sessionCredentials: accessKey && accessSecret ? { accessKey, accessSecret } : undefined,
};
const producers = new Map<string, Producer>();
const simple = new Map<string, SimpleConsumer>();
const pushing = new Map<string, PushConsumer>();
const views: [SimpleConsumer, MessageView][] = [];

function emit(kind: string, value: unknown): void {
  console.log(JSON.stringify({ [kind]: value }));
}

function describe(view: MessageView): object {
  return {
    id: view.messageId,
    topic: view.topic,
    body: view.body.toString(),
    tag: view.tag || null,
    keys: [...view.keys].sort(),
    properties: Object.fromEntries(view.properties),
    group: view.messageGroup || null,
    attempt: view.deliveryAttempt,
    dueMs: view.deliveryTimestamp?.getTime(),
  };
}

async function started<T extends { startup(): Promise<void> }>(all: Map<string, T>, name: string, make: () => T): Promise<T> {
  let client = all.get(name);
  if (!client) {
    client = make();
    await client.startup();
    all.set(name, client);
  }
  return client;
}

function producer(topic: string): Promise<Producer> {
  const check = async (view: MessageView) =>
    view.body.toString().startsWith('yes') ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
  return started(producers, topic, () => new Producer({ ...options, topics: [topic], checker: { check } }));
}

function consumerOptions({ group, topic, filter, sql }: Command) {
  const expression = new FilterExpression(filter ?? '*', sql ? FilterType.SQL : FilterType.TAG);
  return { ...options, consumerGroup: group, subscriptions: new Map([[topic, expression]]) };
}

async function send({ topic, body, tag, keys, properties, dueMs, group, transaction: end }: Command): Promise<object> {
  const sender = await producer(topic);
  const transaction = end ? sender.beginTransaction() : undefined;
  const receipt = await sender.send({
    topic,
    tag,
    keys,
    body: Buffer.from(body),
    properties: new Map(Object.entries(properties ?? {})),
    deliveryTimestamp: dueMs ? new Date(dueMs) : undefined,
    messageGroup: group,
  }, transaction);
  if (end === 'commit' || end === 'rollback') await transaction?.[end]();
  return { id: receipt.messageId, handle: receipt.recallHandle };
}

async function consume(view: MessageView): Promise<ConsumeResult> {
  emit('received', describe(view));
  return view.body.toString().startsWith('fail') ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
}

async function run(command: Command): Promise<unknown> {
  switch (command.do) {
    case 'send':
      return send(command);
    case 'recall':
      return (await (await producer(command.topic)).recallMessage(command.topic, command.handle)).messageId;
    case 'receive': {
      const consumer = await started(simple, command.group, () => new SimpleConsumer({ ...consumerOptions(command), awaitDuration: 1000 }));
      const found = await consumer.receive(command.count, command.invisibleMs);
      return found.map(view => ({ ...describe(view), ref: views.push([consumer, view]) - 1 }));
    }
    case 'ack':
      await views[command.ref][0].ack(views[command.ref][1]);
      return true;
    case 'change':
      await views[command.ref][0].changeInvisibleDuration(views[command.ref][1], command.ms);
      return true;
    case 'push':
      await started(pushing, command.group, () => new PushConsumer({ ...consumerOptions(command), messageListener: { consume } }));
      return true;
    case 'lite': {
      const lite = await new LitePushConsumerBuilder().setClientConfiguration(options).setConsumerGroup(command.group)
        .bindTopic(command.topic).setMessageListener({ consume }).build();
      await lite.subscribeLite('cart');
      return true;
    }
    case 'stop':
      await pushing.get(command.group)?.shutdown();
      return pushing.delete(command.group);
    default:
      throw new Error(`unknown command ${command.do}`);
  }
}

async function main(): Promise<void> {
  for await (const line of createInterface({ input: process.stdin })) {
    await run(JSON.parse(line)).then(reply => emit('reply', reply), error => emit('error', `${error}`));
  }
  // The SDK's timers would keep the process alive.
  process.exit(0);
}

void main();
