import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicValue;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.*;
import org.apache.curator.framework.recipes.locks.*;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.nodes.PersistentNode;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.framework.recipes.shared.SharedValue;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.*;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.data.Stat;

/**
 * Curator clients that a test drives. A request is a line of tab-separated fields: client, command,
 * arguments. Its reply is: client, "ok" or "error", text. Each client has a session and a thread of
 * its own, since Curator's locks belong to threads. The program ends with its input.
 */
public final class Peer {
  public static void main(String[] unused) throws Exception {
    var out = new PrintStream(System.out, true, UTF_8);
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var peers = new HashMap<String, Peer>();
    for (String line; (line = in.readLine()) != null; ) {
      String[] fields = line.split("\t", -1);
      Peer peer = peers.computeIfAbsent(fields[0], name -> new Peer());
      peer.thread.execute(() -> out.println(fields[0] + "\t" + peer.reply(fields)));
    }
    System.exit(0);
  }

  private final ExecutorService thread = Executors.newSingleThreadExecutor();
  private final Map<String, Object> recipes = new HashMap<>();
  private final BlockingQueue<String> events = new LinkedBlockingQueue<>();
  private final Semaphore proceed = new Semaphore(0);
  private CuratorFramework client;
  private AutoCloseable held;

  private String reply(String[] fields) {
    try {
      String[] args = Arrays.copyOfRange(fields, 2, 6);
      return "ok\t" + run(fields[1], args[0], args[1], args[2], args[3]);
    } catch (Throwable e) {
      return "error\t" + e.toString().replace('\n', ' ');
    }
  }

  private Object run(String command, String path, String a, String b, String c) throws Exception {
    switch (command) {
      case "connect" -> {
        client = CuratorFrameworkFactory.builder().namespace(path.substring(1)).connectString(a)
            .ensembleTracker(false).retryPolicy(new ExponentialBackoffRetry(100, 3)).build();
        client.start();
        client.blockUntilConnected();
      }
      case "close" -> client.close();

      // Callbacks report as events, and a consumer then waits to be told to proceed.
      case "event" -> { return events.take(); }
      case "proceed" -> proceed.release();
      case "release" -> held.close();

      case "lock" -> {
        InterProcessMutex lock = lock(path, a);
        if ("revocable".equals(b)) {
          lock.makeRevocable(revoked -> events.add("revoked"));
        }
        lock.acquire();
        held = lock::release;
      }
      case "revoke" -> Revoker.attemptRevoke(client, lock(path, a).getParticipantNodes().iterator().next());
      case "semaphore" -> held = new InterProcessSemaphoreV2(client, path, Integer.parseInt(a)).acquire();
      case "semaphore.following" -> held = new InterProcessSemaphoreV2(client, path, count(a)).acquire();
      case "multilock" -> {
        var both = new InterProcessMultiLock(List.of(lock(path, "read"), lock(a, "write")));
        both.acquire();
        held = both::release;
      }

      case "latch" -> {
        var latch = new LeaderLatch(client, path, a);
        latch.start();
        latch.await();
        held = latch;
      }
      case "selector" -> {
        var selector = new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
          @Override
          public void takeLeadership(CuratorFramework unused) throws InterruptedException {
            events.add("leading");
            proceed.acquire();
          }
        });
        selector.setId(a);
        selector.start();
        events.take();
        held = proceed::release;
      }
      case "latch.leader" -> { return new LeaderLatch(client, path).getLeader().getId(); }
      case "latch.participants" -> { return ids(new LeaderLatch(client, path).getParticipants()); }
      case "selector.leader" -> { return observer(path).getLeader().getId(); }
      case "selector.participants" -> { return ids(observer(path).getParticipants()); }

      case "create" -> { return client.create().creatingParentsIfNeeded().withMode(CreateMode.valueOf(b)).forPath(path, bytes(a)); }
      case "create.null" -> client.create().forPath(path, null);
      case "set" -> { return client.setData().withVersion(Integer.parseInt(b)).forPath(path, bytes(a)).getVersion(); }
      case "delete" -> client.delete().forPath(path);
      case "children" -> { return client.getChildren().forPath(path).stream().sorted().collect(Collectors.joining(",")); }
      case "get" -> {
        var stat = new Stat();
        String data = new String(client.getData().storingStatIn(stat).forPath(path), UTF_8);
        return data + " version=" + stat.getVersion() + " ephemeral=" + (stat.getEphemeralOwner() != 0);
      }

      case "count.get" -> { return count(path).getCount(); }
      case "count.set" -> count(path).setCount(Integer.parseInt(a));
      case "long.add" -> {
        var result = new DistributedAtomicLong(client, path, new RetryNTimes(1000, 1)).add(Long.parseLong(a));
        if (!result.succeeded()) {
          throw new IllegalStateException("the addition failed");
        }
        return result.postValue();
      }

      case "value.get" -> {
        if (!recipes.containsKey(path)) {
          recipe(path, () -> new SharedValue(client, path, new byte[0])).start();
        }
        return new String(((SharedValue) recipes.get(path)).getValue(), UTF_8);
      }
      case "value.swap" -> {
        return new DistributedAtomicValue(client, path, new RetryNTimes(3, 1)).compareAndSet(bytes(a), bytes(b)).succeeded();
      }
      case "node.keep" -> {
        var node = new PersistentNode(client, CreateMode.EPHEMERAL, false, path, bytes(a));
        node.start();
        node.waitForInitialCreate(1, TimeUnit.MINUTES);
        held = node;
      }

      case "queue.offer" -> {
        try (var queue = builder(path, null).maxItems(Integer.parseInt(b)).buildQueue()) {
          queue.start();
          // The limit is checked against a listing that comes in the background. Callbacks run in order.
          var listed = new Semaphore(0);
          client.checkExists().inBackground((unused, event) -> listed.release()).forPath(path);
          listed.acquire();
          return queue.put(a, 100, TimeUnit.MILLISECONDS);
        }
      }
      case "queue.put" -> put(path, a, b, c);
      case "queue.consume" -> queue(path, a, b, new QueueConsumer<>() {
        @Override
        public void consumeMessage(String item) throws InterruptedException {
          events.add(item);
          proceed.acquire();
        }

        @Override
        public void stateChanged(CuratorFramework unused, ConnectionState state) {}
      });

      case "barrier.set" -> new DistributedBarrier(client, path).setBarrier();
      case "barrier.remove" -> new DistributedBarrier(client, path).removeBarrier();
      case "barrier.wait" -> new DistributedBarrier(client, path).waitOnBarrier();
      case "barrier.enter" -> doubleBarrier(path, a).enter();
      case "barrier.leave" -> doubleBarrier(path, a).leave();

      case "group.join" -> {
        GroupMember member = recipe(path, () -> new GroupMember(client, path, a, bytes(b)));
        member.start();
        held = member;
      }
      case "group.members" -> {
        var members = new TreeMap<String, String>();
        ((GroupMember) recipes.get(path)).getCurrentMembers().forEach((id, data) -> members.put(id, new String(data, UTF_8)));
        return members;
      }

      case "service.register" -> discovery(path).registerService(instance(a, b, c));
      case "service.update" -> discovery(path).updateService(instance(a, b, c));
      case "service.unregister" -> discovery(path).unregisterService(instance(a, "none", "DYNAMIC"));
      case "service.names" -> { return discovery(path).queryForNames(); }
      case "service.query" -> { return describe(discovery(path).queryForInstances(a)); }
      case "service.payload" -> { // Reads as a program whose payload has the class b.
        var serializer = new JsonInstanceSerializer<>(Class.forName(b));
        Object payload = serializer.deserialize(client.getData().forPath(path + "/api/" + a)).getPayload();
        return payload.toString();
      }
      case "service.provided" -> {
        if (!recipes.containsKey("provider")) {
          var builder = discovery(path).serviceProviderBuilder().serviceName(a);
          recipe("provider", builder::build).start();
        }
        ServiceProvider<Object> provider = recipe("provider", null);
        return describe(provider.getAllInstances());
      }
      default -> throw new IllegalArgumentException("unknown command " + command);
    }
    return "";
  }

  @SuppressWarnings("unchecked")
  private <T> T recipe(String key, Supplier<T> make) {
    return (T) recipes.computeIfAbsent(key, unused -> make.get());
  }

  private InterProcessMutex lock(String path, String kind) {
    return switch (kind) {
      case "mutex" -> new InterProcessMutex(client, path);
      case "read" -> new InterProcessReadWriteLock(client, path).readLock();
      case "write" -> new InterProcessReadWriteLock(client, path).writeLock();
      default -> throw new IllegalArgumentException("unknown lock " + kind);
    };
  }

  /** A selector that is never started. */
  private LeaderSelector observer(String path) {
    return new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
      @Override
      public void takeLeadership(CuratorFramework unused) {}
    });
  }

  private SharedCount count(String path) throws Exception {
    if (!recipes.containsKey(path)) {
      recipe(path, () -> new SharedCount(client, path, 0)).start();
    }
    return (SharedCount) recipes.get(path);
  }

  private DistributedDoubleBarrier doubleBarrier(String path, String size) {
    return recipe(path, () -> new DistributedDoubleBarrier(client, path, Integer.parseInt(size)));
  }

  private QueueBuilder<String> builder(String path, QueueConsumer<String> consumer) {
    return QueueBuilder.builder(client, consumer, new QueueSerializer<String>() {
      @Override
      public byte[] serialize(String item) {
        return bytes(item);
      }

      @Override
      public String deserialize(byte[] data) {
        return new String(data, UTF_8);
      }
    }, path).putInBackground(false);
  }

  private QueueBase<String> queue(String path, String kind, String lockPath, QueueConsumer<String> consumer) throws Exception {
    var builder = builder(path, consumer);
    if (lockPath != null) {
      builder.lockPath(lockPath);
    }
    QueueBase<String> queue = switch (kind) {
      case "fifo" -> builder.buildQueue();
      case "priority" -> builder.buildPriorityQueue(0);
      case "delay" -> builder.buildDelayQueue();
      default -> throw new IllegalArgumentException("unknown queue " + kind);
    };
    queue.start();
    return queue;
  }

  /** Puts an item; the rank is its priority, or its due time in epoch milliseconds. */
  private void put(String path, String kind, String item, String rank) throws Exception {
    try (QueueBase<String> queue = queue(path, kind, null, null)) {
      if (queue instanceof DistributedPriorityQueue<String> priority) {
        priority.put(item, Integer.parseInt(rank));
      } else if (queue instanceof DistributedDelayQueue<String> delay) {
        delay.put(item, Long.parseLong(rank));
      } else {
        ((DistributedQueue<String>) queue).put(item);
      }
    }
  }

  private ServiceDiscovery<Object> discovery(String path) throws Exception {
    if (!recipes.containsKey(path)) {
      var serializer = new JsonInstanceSerializer<>(Object.class, false); // With false it writes "enabled".
      recipe(path, ServiceDiscoveryBuilder.builder(Object.class).client(client).basePath(path).serializer(serializer)::build).start();
    }
    return recipe(path, null);
  }

  /** A payload with the fields of Spring Cloud's ZookeeperInstance. */
  public static final class Details {
    public String id = "application-1";
    public String name = "api";
    public Map<String, String> metadata = new TreeMap<>(Map.of("instance_status", "UP"));

    @Override
    public String toString() {
      return "Details(" + id + ", " + name + ", " + metadata + ")";
    }
  }

  /** An instance of "api". Its kind is a ServiceType, or "disabled". */
  private static ServiceInstance<Object> instance(String id, String payload, String kind) {
    boolean enabled = !kind.equals("disabled");
    Object value = switch (payload) {
      case "none" -> null;
      case "details" -> new Details();
      case "map" -> new HashMap<>(Map.of("zone", "b"));
      default -> payload;
    };
    return new ServiceInstance<>("api", id, "192.0.2.7", 8080, null, value, 1700000000123L,
        enabled ? ServiceType.valueOf(kind) : ServiceType.DYNAMIC, new UriSpec("{scheme}://{address}:{port}"), enabled);
  }

  private static String describe(Collection<ServiceInstance<Object>> instances) {
    return instances.stream()
        .map(i -> Stream.of(i.getId(), i.getAddress(), i.getPort(), i.getSslPort(), i.getPayload(), i.getRegistrationTimeUTC(),
            i.getServiceType(), i.isEnabled(), i.buildUriSpec()).map(String::valueOf).collect(Collectors.joining("|")))
        .sorted().collect(Collectors.joining(" ; "));
  }

  private static String ids(Collection<Participant> participants) {
    return participants.stream().map(Participant::getId).collect(Collectors.joining(","));
  }

  private static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }
}
