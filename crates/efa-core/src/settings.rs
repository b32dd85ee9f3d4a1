//! The `FI_EFA_*` environment variables. Names and defaults are the C provider's where it has them.

mod parse;

use std::ffi::OsString;
use std::sync::Once;
use std::time::Duration;

use efa_device::udp::UdpAttr;
use efa_device::{Backend, QpAttr};

pub(crate) use self::parse::switch;
use self::parse::*;
pub use self::parse::{parse_size, parse_time};

use crate::Error;

/// Describes one variable, for help texts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// The variable's name, such as `FI_EFA_TX_SIZE`.
    pub variable: &'static str,
    /// What the variable does, and its default.
    pub help: &'static str,
}

macro_rules! settings {
    ($($field:ident: $outer:ident $(<$inner:ty>)? = $default:expr, $variable:literal, $parse:expr, $on_invalid:ident, $help:literal;)*) => {
        /// The values of the `FI_EFA_*` variables. Each field has a setter of the same name:
        /// `Settings::from_env()?.backend(Backend::Udp)`.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = concat!("`", $variable, "`: ", $help)] pub $field: $outer $(<$inner>)?,)*
        }

        efa_device::setters!(Settings { $($field: $outer $(<$inner>)?,)* });

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Settings {
            /// Every variable.
            pub const ALL: &[Setting] = &[$(Setting { variable: $variable, help: $help },)*];

            /// Reads each variable with `lookup`. `warn` gets each bad value that is accepted only
            /// because the C provider accepts it.
            ///
            /// # Errors
            /// [`Error::Setting`] for any other bad value.
            pub fn from_lookup_with(
                lookup: &dyn Fn(&str) -> Option<OsString>,
                warn: &mut dyn FnMut(String),
            ) -> Result<Self, Error> {
                Ok(Self {
                    $($field: read(($variable, lookup($variable)), $parse, OnInvalid::$on_invalid, warn)?.unwrap_or($default),)*
                })
            }
        }
    };
}

settings! {
    backend: Option<Backend> = None, "FI_EFA_BACKEND", backend, Error,
        "The kind of device: verbs, udp or shm. (Default: auto, which is verbs if the machine has an EFA adapter)";
    iface: Vec<String> = Vec::new(), "FI_EFA_IFACE", names, Error,
        "The adapters to use: names with commas between them, or all. (Default: all)";
    udp_iface: Option<String> = None, "FI_EFA_UDP_IFACE", interface, Error,
        "The network interface that udp binds to: its name, or one of its IP addresses. (Default: loopback)";
    peer_timeout: Duration = UdpAttr::default().timeout, "FI_EFA_PEER_TIMEOUT", seconds, Error,
        "How long a peer across a network may give no answer before its operations fail, such as 20, 20s or 2min. (Default: 20s)";
    enable_shm_transfer: bool = true, "FI_EFA_ENABLE_SHM_TRANSFER", nonzero, Number,
        "Reach peers on this host through shared memory rather than the adapter. (Default: yes)";
    tx_size: usize = 4096, "FI_EFA_TX_SIZE", queue, Number,
        "How many sends may be queued before one is refused. (Default: 4096)";
    rx_size: usize = 8192, "FI_EFA_RX_SIZE", queue, Number,
        "How many messages an endpoint takes while it is not polled. (Default: 8192)";
    tx_queue_size: usize = 0, "FI_EFA_TX_QUEUE_SIZE", signed_queue, Number,
        "How many requests an endpoint may have with the adapter. (Default: 0, which means 4096 or the adapter's limit)";
    cq_size: usize = 8192, "FI_EFA_CQ_SIZE", signed_queue, Number,
        "The least number of entries in a completion queue. It also holds what the program asks for, and tx_size plus rx_size. (Default: 8192)";
    cq_read_size: usize = 32, "FI_EFA_EFA_CQ_READ_SIZE", batch, Number,
        "How many of the adapter's completions one poll handles. (Default: 32)";
    rx_window_size: usize = 128, "FI_EFA_RX_WINDOW_SIZE", signed_queue, Unset,
        "How many packets of a long message a receiver grants at a time. (Default: 128)";
    max_medium_size: usize = 65536, "FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", threshold, Number,
        "The longest message that is sent without waiting for its receive. (Default: 64k)";
    use_device_rdma: bool = true, "FI_EFA_USE_DEVICE_RDMA", boolean, Error,
        "Use the adapter's RDMA where it has it. (Default: yes)";
    use_unsolicited_write_recv: bool = true, "FI_EFA_USE_UNSOLICITED_WRITE_RECV", boolean, Unset,
        "Let a write with CQ data use up no receive, where the adapter can. Peers must agree. (Default: yes)";
    use_data_path_direct: bool = true, "FI_EFA_USE_DATA_PATH_DIRECT", boolean, Unset,
        "Write and read the adapter's rings without libibverbs, where libefa describes them. (Default: yes)";
    use_huge_page: bool = true, "FI_EFA_USE_HUGE_PAGE", boolean, Unset,
        "Put an adapter's packet buffers in huge pages while the system has free ones, unless libibverbs hides memory from forked children. (Default: yes)";
    use_hw_cntr: bool = true, "FI_EFA_USE_HW_CNTR", nonzero, Number,
        "Offer the adapter's hardware counters, where it has them. (Default: yes)";
    read_segment_size: usize = 1 << 30, "FI_EFA_INTER_READ_SEGMENT_SIZE", limit, Number,
        "The longest RDMA read; a longer fetch is cut into several. (Default: 1g)";
    min_read_size: usize = 1 << 20, "FI_EFA_INTER_MIN_READ_MESSAGE_SIZE", threshold, Number,
        "The shortest message that its receiver fetches with RDMA read. (Default: 1m)";
    min_read_write_size: usize = 65536, "FI_EFA_INTER_MIN_READ_WRITE_SIZE", threshold, Number,
        "The shortest write that its target fetches with RDMA read, where there is no RDMA write. (Default: 64k)";
    runt_size: usize = 0, "FI_EFA_RUNT_SIZE", threshold, Number,
        "How many of the first bytes of such a message are sent without waiting for its receive. (Default: 0)";
    confirm_reads: bool = true, "FI_EFA_CONFIRM_READS", boolean, Error,
        "Have a receiver that fetches a buffer ask afterwards whether its send had failed meanwhile; otherwise each such send registers its buffer anew. (Default: yes)";
    max_memcpy_size: usize = 4096, "FI_EFA_MAX_MEMCPY_SIZE", size, Number,
        "The longest registered payload that is copied into its packet; the adapter fetches longer ones itself. (Default: 4k)";
    mr_cache_enable: bool = true, "FI_EFA_MR_CACHE_ENABLE", boolean, Unset,
        "Keep the registrations of buffers that come without a descriptor. (Default: yes)";
    mr_max_cached_count: usize = 1024, "FI_EFA_MR_MAX_CACHED_COUNT", limit, Number,
        "How many of them a domain keeps. (Default: 1024)";
    mr_max_cached_size: Option<usize> = None, "FI_EFA_MR_MAX_CACHED_SIZE", |text| Ok(limit(text)?.map(Some)), Number,
        "How many bytes they may cover. (Default: 2g, or half of `ulimit -l` if that is less)";
    fork_safe: bool = false, "FI_EFA_FORK_SAFE", boolean, Unset,
        "Have libibverbs hide registered memory from forked children, on a kernel that does not copy it for them. (Default: no, they get copies)";
    probe_interval: Duration = Duration::from_secs(1), "FI_EFA_PROBE_INTERVAL", microseconds, Error,
        "How long a peer that an operation waits for may be silent before it is probed, in microseconds or with a unit. (Default: 1s)";
    backlog_soft_limit: usize = 256 << 20, "FI_EFA_BACKLOG_SOFT_LIMIT", size, Error,
        "The memory for unexpected and out-of-order messages past which senders are asked to keep their payloads. (Default: 256m)";
    backlog_hard_limit: usize = 2 << 30, "FI_EFA_BACKLOG_HARD_LIMIT", hard_limit, Error,
        "The memory for them past which the peer that holds the most fails. (Default: 2g)";
    timeout_interval: Duration = Duration::ZERO, "FI_EFA_TIMEOUT_INTERVAL", first_backoff, Number,
        "The first wait, in microseconds, after a peer had no receive posted. (Default: 0, which means 40 to 120 at random)";
    max_timeout: Duration = Duration::from_secs(1), "FI_EFA_MAX_TIMEOUT", max_backoff, Number,
        "The longest such wait, in microseconds. (Default: 1000000)";
}

impl Settings {
    /// The upper bound on [`tx_size`](Self::tx_size) and [`rx_size`](Self::rx_size).
    pub const MAX_QUEUE: usize = 1 << 20;

    /// Reads the environment. An empty variable counts as unset.
    ///
    /// # Errors
    /// [`Error::Setting`] for a bad value. One that the C provider accepts is only logged.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_lookup(|variable| std::env::var_os(variable))
    }

    /// Reads each variable with `lookup` instead of from the environment.
    ///
    /// # Errors
    /// [`Error::Setting`] for a bad value. One that the C provider accepts is only logged.
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, Error> {
        static g_logged: Once = Once::new();
        g_logged.call_once(log_variables);
        Self::from_lookup_with(&lookup, &mut |warning| tracing::warn!("{warning}"))
    }

    /// Rejects a value that only a setter can give. A queue size of 0 can count as 1, but RDMA
    /// reads of one byte would look like a hang.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let why = || Error::invalid("the setting read_segment_size cannot be 0");
        (self.read_segment_size > 0).then_some(()).ok_or_else(why)
    }

    pub(crate) fn udp_attr(&self) -> UdpAttr {
        UdpAttr::default().iface(self.udp_iface.clone()).timeout(self.peer_timeout)
    }

    /// Returns the queue pair attributes for an endpoint that asked for these sizes.
    pub fn qp_attr_for(&self, rx_size: Option<usize>, cq_size: Option<usize>) -> QpAttr {
        /// The protocol's own packets need receives too.
        const MIN_RX_DEPTH: usize = 64;
        let rx_depth = rx_size.unwrap_or(self.rx_size).max(MIN_RX_DEPTH);
        let cq_depth = cq_size.unwrap_or(0).max(self.cq_size);
        let mut attr = QpAttr::default().rx_depth(rx_depth).cq_depth(cq_depth);
        if self.tx_queue_size > 0 {
            attr.tx_depth = self.tx_queue_size;
        }
        (attr.data_path_direct, attr.huge_pages) = (self.use_data_path_direct, self.use_huge_page);
        attr.poll_batch(self.cq_read_size).unsolicited_write_recv(self.use_unsolicited_write_recv)
    }
}

/// Logs each `FI_EFA_*` variable, so that a misspelt or unsupported one does not go unnoticed.
fn log_variables() {
    for (variable, value) in std::env::vars_os() {
        let Some(variable) = variable.to_str().filter(|name| name.starts_with("FI_EFA_")) else {
            continue;
        };
        if Settings::ALL.iter().any(|setting| setting.variable == variable) {
            tracing::debug!("{variable} is {value:?}");
        } else {
            tracing::info!("{variable} is set, but has no meaning in efa-rs");
        }
    }
}
