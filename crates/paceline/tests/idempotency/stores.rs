//! What is particular to each store.

use std::fs;
use std::time::Duration;

use paceline::server::{IdempotencyLayer, KeyStore};
use rusqlite::Connection;

use crate::redis::Redis;
use crate::support::{Api, reason, until};

#[cfg(unix)]
#[tokio::test]
async fn the_file_is_private_shared_and_in_format_two() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("k");
    fs::write(&path, "").unwrap();
    let [one, two] = [(); 2].map(|()| Api::new(&KeyStore::sqlite(&path).unwrap()));
    one.post("/200", "k").await;
    assert_eq!((two.post("/200", "k").await.status().as_u16(), two.runs()), (200, 0));
    for name in ["k", "k-wal", "k-shm"] {
        let mode = fs::metadata(directory.path().join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
    // A change to any of these would make stored keys run again.
    let query = "SELECT concat_ws(' ', application_id, user_version, hex(id), hex(fingerprint),
        hex(outcome)) FROM keys, pragma_application_id, pragma_user_version";
    let row: String =
        Connection::open(&path).unwrap().query_row(query, [], |row| row.get(0)).unwrap();
    assert_eq!(row, include_str!("format-2.txt").trim());
}

#[test]
fn foreign_and_newer_files_are_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let newer = "PRAGMA application_id = 0x50634C6E; PRAGMA user_version = 3";
    for (setup, complaint) in [("CREATE TABLE t (a)", "another program"), (newer, "version 3")] {
        let path = directory.path().join(setup.len().to_string());
        Connection::open(&path).unwrap().execute_batch(setup).unwrap();
        let before = fs::read(&path).unwrap();
        assert!(KeyStore::sqlite(&path).unwrap_err().to_string().contains(complaint));
        assert_eq!(fs::read(&path).unwrap(), before);
    }
}

async fn refuses_new_keys_but_finishes_old_ones(api: &Api, fill: impl FnOnce()) {
    api.abandon("old").await;
    fill();
    assert_eq!(reason(&api.post("/pay", "new").await), "key_store_full");
    api.open_gate();
    api.layer.drained().await;
    assert_eq!(api.post("/wait", "old").await.body(), "run 1");
}

#[tokio::test]
async fn a_full_file_finishes_its_claims() {
    let directory = tempfile::tempdir().unwrap();
    let store = KeyStore::sqlite(directory.path().join("k")).unwrap();
    let fill = || drop(store.clone().max_size(17_000));
    refuses_new_keys_but_finishes_old_ones(&Api::new(&store), fill).await;
}

#[tokio::test]
async fn expired_rows_are_swept_without_being_asked_for() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("k");
    let layer = IdempotencyLayer::new(KeyStore::sqlite(&path).unwrap());
    let brief = Api::with(layer.ttl(Duration::from_millis(50)));
    let lasting = Api::new(&KeyStore::sqlite(&path).unwrap());
    assert_eq!(brief.post("/pay", "brief").await.status(), 201);
    lasting.post("/pay", "lasting").await;
    let file = Connection::open(&path).unwrap();
    let rows = || file.query_row("SELECT count(*) FROM keys", [], |row| row.get::<_, i64>(0));
    until(async || rows() == Ok(1)).await;
    assert_eq!(lasting.post("/pay", "lasting").await.body(), "run 1");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_finishes_its_claims() {
    let server = Redis::start();
    let fill = || drop(server.command(&["config", "set", "maxmemory", "1"]));
    let api = Api::new(&KeyStore::redis(server.url()).unwrap());
    refuses_new_keys_but_finishes_old_ones(&api, fill).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_survive_flushed_scripts_stalls_and_restarts() {
    let mut server = Redis::start();
    let api = Api::new(&KeyStore::redis(server.url()).unwrap());
    api.post("/pay", "k").await;
    server.command(&["script", "flush"]);
    assert_eq!(api.post("/pay", "k").await.body(), "run 1");

    server.pause();
    assert_eq!(api.post("/pay", "doubt").await.status(), 503);
    server.resume();
    api.layer.drained().await;
    assert_eq!(api.post("/pay", "doubt").await.body(), "run 2");

    api.abandon("late").await;
    server.kill();
    assert_eq!(api.post("/pay", "down").await.status(), 503);
    let errors = api.layer.snapshot().store_errors;
    api.open_gate();
    until(async || api.layer.snapshot().store_errors > errors + 1).await;
    server.restart();
    api.layer.drained().await;
    assert_eq!(api.post("/wait", "late").await.body(), "run 3");
    assert_eq!(api.post("/pay", "k").await.body(), "run 1");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_check_names_unsafe_settings_and_never_the_password() {
    let server = Redis::start();
    let store = KeyStore::redis(server.url()).unwrap();
    assert_eq!(store.check().await.unwrap(), [""; 0]);
    server.command(&["config", "set", "no-appendfsync-on-rewrite", "yes"]);
    assert!(store.check().await.unwrap()[0].contains("no-appendfsync-on-rewrite no"));
    server.command(&["config", "set", "appendfsync", "everysec"]);
    assert!(store.check().await.unwrap()[0].contains("appendfsync always"));
    server.command(&["config", "set", "maxmemory", "1gb"]);
    server.command(&["config", "set", "maxmemory-policy", "volatile-lru"]);
    assert!(store.check().await.unwrap_err().to_string().contains("noeviction"));

    let server = Redis::start_with(&["--requirepass", "secret1"]);
    let open = |start| KeyStore::redis(format!("{start}@127.0.0.1:{}", server.port())).unwrap();
    open("redis://:secret1").check().await.unwrap();
    for store in [open("redis://:secret2"), open("rediss://:secret1")] {
        let error = store.check().await.unwrap_err();
        assert!(!format!("{store:?} {error:?}").contains("secret"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_documented_acl_is_enough() {
    let server = Redis::start();
    let api = Api::new(&KeyStore::redis(server.restricted_url()).unwrap());
    api.abandon("k").await;
    // Long enough for a renewal.
    tokio::time::sleep(Duration::from_millis(1_500)).await;
    api.open_gate();
    api.layer.drained().await;
    assert_eq!(api.post("/wait", "k").await.body(), "run 1");
    assert_eq!(api.post("/429", "freed").await.status(), 429);
    assert_eq!(api.layer.snapshot().store_errors, 0);
}
