//! Opens a key store's file, after checking that it is one.

use std::error::Error;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

/// "PcLn" in ASCII.
const APPLICATION_ID: i32 = 0x5063_4C6E;
/// Version 1 has the same table. It would not find our keys, so it must refuse the file.
const VERSION: i32 = 2;
const SCHEMA: &str = "
    CREATE TABLE keys (
        id BLOB NOT NULL UNIQUE,
        fingerprint BLOB NOT NULL,
        owner BLOB NOT NULL,
        lease_until INTEGER NOT NULL,
        expires_at INTEGER NOT NULL,
        outcome BLOB
    ) STRICT;
    CREATE INDEX keys_by_expiry ON keys (expires_at);";
/// A cache of 32 MiB holds the index of most stores, and the log shrinks to 64 MiB after a burst.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -32768;
    PRAGMA journal_size_limit = 67108864;";
/// SQLite's own handler backs off to 100 ms, and so starves beside a busy process.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const BUSY_TRIES: i32 = 2_000;
#[cfg(unix)]
const OWNER_ONLY: u32 = 0o600;

pub(super) fn open(path: &Path) -> Result<Connection, Box<dyn Error>> {
    create_if_missing(path)?;
    // An absolute path is never read as a URI or as `:memory:`.
    let path = fs::canonicalize(path)?;
    let mut connection = Connection::open(&path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    // Before any change, so that a file that is not ours stays as it was.
    is_initialised(&connection)?;
    #[cfg(unix)]
    restrict_to_owner(&path)?;

    // A change of journal mode does not consult the busy handler.
    for tries in 0.. {
        match connection.execute_batch(SETTINGS) {
            Ok(()) => break,
            Err(error) if is_busy(&error) && wait_for_lock(tries) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !is_initialised(&transaction)? {
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    transaction.pragma_update(None, "user_version", VERSION)?;
    transaction.commit()?;
    Ok(connection)
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn wait_for_lock(tries: i32) -> bool {
    thread::sleep(BUSY_PAUSE);
    tries < BUSY_TRIES
}

fn is_initialised(connection: &Connection) -> Result<bool, Box<dyn Error>> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let found: (i32, i32, i64) = connection.query_row(query, [], |row| row.try_into())?;
    match found {
        (0, 0, 0) => Ok(false),
        (APPLICATION_ID, 1..=VERSION, _) => Ok(true),
        (APPLICATION_ID, version, _) => Err(format!(
            "it has format version {version}, and this paceline reads up to version {VERSION}"
        )
        .into()),
        _ => Err("it is another program's database".into()),
    }
}

/// Never opens an existing file, since closing it would drop this process's SQLite locks on it.
fn create_if_missing(path: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, OWNER_ONLY);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if !path.is_file() => Err(io::Error::other("it is not a file")),
        _ => Ok(()),
    }
}

/// Side files that SQLite makes later take the main file's mode.
#[cfg(unix)]
fn restrict_to_owner(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        match fs::set_permissions(file, fs::Permissions::from_mode(OWNER_ONLY)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
