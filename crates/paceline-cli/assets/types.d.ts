// What /live/process and /live/fleet answer; see src/admin/live.rs and src/admin/summary.rs.

interface Figures {
  clients: number;
  backing_off: number;
  paced: number;
  gateways: number;
  backoff_share: number | null;
  warning: boolean;
  retry_ratio: number | null;
  sends_per_second: number;
  retries_per_second: number;
  allowed_per_second: number | null;
  queued: number;
  in_flight: number;
  open_breakers: number;
}

interface Upstream extends Figures {
  name: string;
  waiting: { text: string }[];
}

interface Sample {
  /** Seconds since 1970. */
  at: number;
  total: Figures;
  upstreams: [string, Figures][];
}

interface Live {
  fleet: string | null;
  /** The server's clock, as in `Sample.at`. */
  now: number;
  /** The most seconds of history that the server keeps. */
  span: number;
  threshold: number;
  notices: string[];
  /** Null when the fleet cannot be read. */
  view: { total: Figures; warning: string | null; upstreams: Upstream[]; left_out: number } | null;
  history: Sample[];
}
