import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/**
 * Curator's side of the benchmark, with a session for each address given. Each input line is a turn:
 * path, sessions, threads, warm-up and window. Its output line is the longest wait and then each
 * hand-off. Times are in nanoseconds.
 */
public class Curator {
  private final StringBuilder handOffs = new StringBuilder();
  private long from, until, released, longestWait;

  public static void main(String[] addresses) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
      e.printStackTrace();
      System.exit(1);
    });
    List<CuratorFramework> clients = new ArrayList<>();
    for (String address : addresses) {
      CuratorFramework client = CuratorFrameworkFactory.builder().connectString(address).ensembleTracker(false)
          .sessionTimeoutMs(15000).retryPolicy(new RetryOneTime(100)).build();
      client.start();
      client.blockUntilConnected();
      clients.add(client);
    }
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; ) {
      String[] f = line.split(" ");
      System.out.println(new Curator().turn(f[0], clients.subList(0, Integer.parseInt(f[1])),
          Integer.parseInt(f[2]), Long.parseLong(f[3]), Long.parseLong(f[4])));
    }
    System.exit(0);
  }

  private String turn(String path, List<CuratorFramework> clients, int threads, long warmUp, long window)
      throws InterruptedException {
    from = System.nanoTime() + warmUp;
    until = from + window;
    List<Thread> contenders = new ArrayList<>();
    for (int i = 0; i < threads; i++) {
      InterProcessMutex mutex = new InterProcessMutex(clients.get(i % clients.size()), path);
      contenders.add(new Thread(() -> contend(mutex)));
      contenders.get(i).start();
    }
    for (Thread contender : contenders) {
      contender.join();
    }
    return longestWait + handOffs.toString();
  }

  private void contend(InterProcessMutex mutex) {
    try {
      for (long asked; (asked = System.nanoTime()) < until; ) {
        mutex.acquire();
        record(asked);
        mutex.release();
      }
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }

  private synchronized void record(long asked) {
    long now = System.nanoTime();
    if (now > from && now < until && released != 0) {
      handOffs.append(' ').append(now - released);
    }
    if (now > from) {
      longestWait = Math.max(longestWait, now - asked);
    }
    released = System.nanoTime();
  }
}
