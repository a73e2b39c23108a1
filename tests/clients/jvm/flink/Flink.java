import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.ExecutionException;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a SQL script on an embedded cluster. Arguments: SCRIPT [KEY=VALUE]... */
public final class Flink {
    private Flink() {}

    public static void main(String[] args)
            throws IOException, ExecutionException, InterruptedException {
        var settings = new Configuration();
        for (int at = 1; at < args.length; at++) {
            String[] pair = args[at].split("=", 2);
            settings.setString(pair[0], pair[1]);
        }
        var tables = TableEnvironment.create(settings);
        for (String statement : Files.readString(Path.of(args[0])).strip().split(";")) {
            // SET belongs to Flink's SQL client, for which this program stands in.
            if (statement.strip().startsWith("SET")) {
                String[] quoted = statement.split("'");
                tables.getConfig().set(quoted[1], quoted[3]);
            } else {
                tables.executeSql(statement).await();
            }
        }
    }
}
