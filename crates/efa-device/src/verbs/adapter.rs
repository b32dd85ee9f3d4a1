//! Finding the adapters, and querying their attributes.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use efa_ibv::sys::*;
use efa_ibv::{CompCntr, Context, Cq, DataPath, NARROW_INLINE, Pd, Qp, QpInit, WIDE_INLINE};

use super::{advice, recv_queue, send_queue};
use crate::{AdapterAttr, Addr, Backend, Caps, DeviceAttr, Error, PciAddr, QpAttr, QpKind};

/// The service level of `FI_TC_LOW_LATENCY`.
const LOW_LATENCY: u8 = 8;

/// An open RDMA device. All protection domains of a process share it.
#[derive(Debug)]
pub struct Adapter {
    pub context: Arc<Context>,
    pub name: String,
    pub attr: AdapterAttr,
    pub caps: Caps,
    /// The `EFADV_DEVICE_ATTR_CAPS_*` flags, or `None` for another vendor's device.
    pub efa: Option<u32>,
    pub gid_index: u8,
    pub max_cq_depth: usize,
    pub max_rx_sges: usize,
}

/// The EFA adapters that work, and the RDMA devices that could not be opened or queried.
#[derive(Clone, Debug, Default)]
pub struct DeviceList {
    pub adapters: Vec<Arc<Adapter>>,
    /// Each device's name and error.
    pub failures: Vec<(String, String)>,
}

/// Opening an adapter takes commands to its firmware, and programs call `fi_getinfo` many times.
/// The number is a process id: a forked child cannot use its parent's contexts.
static g_device_list: Mutex<Option<(u32, DeviceList)>> = Mutex::new(None);

/// Opens every EFA adapter, once for each process.
pub fn device_list() -> DeviceList {
    let mut cached = g_device_list.lock().unwrap_or_else(PoisonError::into_inner);
    match cached.take() {
        Some(ours) if ours.0 == std::process::id() => return cached.insert(ours).1.clone(),
        // Closing an inherited context would act on the parent's.
        inherited => std::mem::forget(inherited),
    }
    let mut list = DeviceList::default();
    let contexts = efa_ibv::load().and_then(|()| Context::construct_all(|_| true));
    let contexts = contexts.inspect_err(|error| tracing::debug!("no RDMA devices: {error}"));
    for (name, context) in contexts.unwrap_or_default() {
        match Adapter::construct(&name, context, 0) {
            Ok(adapter) if adapter.efa.is_some() => list.adapters.push(Arc::new(adapter)),
            Ok(_) => tracing::debug!("{name} is not an EFA adapter"),
            Err(error) => list.failures.push((name, error.to_string())),
        }
    }
    if !list.adapters.is_empty() {
        *cached = Some((std::process::id(), list.clone()));
    }
    list
}

impl Adapter {
    /// Opens the RDMA device called `name`, from any vendor.
    pub fn construct_with_name(name: &str, gid_index: u8) -> Result<Self, Error> {
        // A device of another vendor works without libefa.
        _ = efa_ibv::load();
        let context = Context::construct_all(|it| it == name)
            .and_then(|mut found| found.pop().ok_or(io::ErrorKind::NotFound)?.1);
        Self::construct(name, context, gid_index)
    }

    fn construct(name: &str, context: io::Result<Context>, gid_index: u8) -> Result<Self, Error> {
        let context = context.map_err(advice::device)?;
        Self::query(name, context, gid_index).map_err(Error::os("query the adapter"))
    }

    fn query(name: &str, context: Context, gid_index: u8) -> io::Result<Self> {
        let (efa, (device, port, firmware)) = (context.efa_attr()?, context.query()?);
        let count = |limit: u32| limit.cast_signed().max(0) as usize;
        let wide = efa.zip(context.max_wide_tx_depth());
        let cntrs = efa.map(|_| CompCntr::caps(&context)).unwrap_or_default();
        let attr = AdapterAttr {
            gid: context.gid(gid_index)?,
            vendor_id: device.vendor_id,
            hardware_version: device.hw_ver,
            verbs_abi: verbs_abi(),
            firmware,
            pci: pci_addr(&context.sysfs_path().join("device")),
            is_link_up: port.state == IBV_PORT_ACTIVE,
            link_speed: link_speed(port.active_speed, port.active_width),
            max_qp: count(device.max_qp),
            max_cq: count(device.max_cq),
            max_mr: count(device.max_mr),
            max_ah: count(device.max_ah),
            max_cntr: cntrs.max_counters as usize,
            max_cntr_value: cntrs.max_value,
            max_tx_depth: efa.map_or(count(device.max_qp_wr), |efa| efa.max_sq_wr as usize),
            max_rx_depth: efa.map_or(count(device.max_qp_wr), |efa| efa.max_rq_wr as usize),
            inline_size: efa.map_or(0, |efa| NARROW_INLINE.min(efa.inline_buf_size.into())),
            wide_inline_size: wide
                .map_or(0, |(efa, _)| WIDE_INLINE.min(efa.inline_buf_size_ex.into())),
            max_wide_tx_depth: wide.map_or(0, |(_, depth)| depth as usize),
            why_not_direct: match context.data_path()? {
                DataPath::Direct => None,
                DataPath::Libibverbs(why) => Some(why),
            },
        };
        Ok(Self {
            context: Arc::new(context),
            name: name.to_owned(),
            attr,
            caps: Caps { version: device.vendor_part_id, send_immediate: true, ..caps(efa, &port) },
            efa: efa.map(|efa| efa.device_caps),
            gid_index,
            max_cq_depth: count(device.max_cqe),
            max_rx_sges: efa.map_or(1, |efa| efa.max_rq_sge.into()),
        })
    }

    /// Returns whether this is an EFA adapter with an `EFADV_DEVICE_ATTR_CAPS_*` flag.
    pub fn has(&self, cap: u32) -> bool {
        self.efa.is_some_and(|caps| caps & cap != 0)
    }

    /// Fits `attr` to the adapter's limits, and returns what such a queue pair can do.
    pub fn qp_init(&self, attr: &QpAttr) -> Result<(QpInit, Caps), Error> {
        let depth = |wanted: usize, limit: usize| {
            // The driver rounds up to a power of two, which must not take it past a limit.
            wanted.clamp(1, 1 << limit.max(1).ilog2()) as u32
        };
        // One completion queue takes the CQEs of both queues, and must never be full.
        let max_tx = self.attr.max_tx_depth.min(self.max_cq_depth / 4).min(send_queue::MAX_DEPTH);
        let max_rx = self.attr.max_rx_depth.min(self.max_cq_depth / 2).min(recv_queue::MAX_DEPTH);
        let ud = QpInit {
            tx_depth: depth(attr.tx_depth, max_tx),
            rx_depth: depth(attr.rx_depth, max_rx),
            inline_size: self.attr.inline_size as u32,
            ..QpInit::default()
        };
        let Caps { packet_size, version, rdma_read, rdma_write, .. } = self.caps;
        if attr.kind == QpKind::Datagram {
            return Ok((
                ud,
                Caps { packet_size, version, send_immediate: true, ..Caps::default() },
            ));
        } else if self.efa.is_none() {
            let why = "is not an EFA adapter, so it has only datagram queue pairs";
            return Err(Error::NoDevice(format!("{} {why}", self.name)));
        }
        let unsolicited_write_recv =
            self.caps.unsolicited_write_recv && attr.unsolicited_write_recv;
        // A queue key with the top bit set is privileged.
        let qkey = ((efa_os::host::random() >> 33) as u32).max(1);
        let rnr_retry = self.has(EFADV_DEVICE_ATTR_CAPS_RNR_RETRY).then_some(attr.rnr_retry.min(7));
        let service_level = if attr.low_latency { LOW_LATENCY } else { 0 };
        let mut srd =
            QpInit { is_srd: true, rdma_read, rdma_write, qkey, rnr_retry, service_level, ..ud };
        if attr.wide_wqes && self.attr.wide_inline_size > NARROW_INLINE {
            srd.inline_size = self.attr.wide_inline_size as u32;
            srd.tx_depth = depth(attr.tx_depth, max_tx.min(self.attr.max_wide_tx_depth));
        }
        Ok((QpInit { unsolicited_write_recv, ..srd }, Caps { unsolicited_write_recv, ..self.caps }))
    }

    /// Creates a queue pair. Nothing says whether an adapter or its driver has service levels, so
    /// one that is refused is dropped.
    pub fn qp_open(
        &self,
        pd: &Arc<Pd>,
        send_cq: &Cq,
        recv_cq: &Cq,
        init: &QpInit,
        cntrs: &[(&CompCntr, u32)],
    ) -> Result<Qp, Error> {
        let make = |init| Qp::construct_with_cntrs(pd, send_cq, recv_cq, &init, cntrs);
        let qp = make(*init).or_else(|error| {
            if init.service_level == 0 {
                return Err(error);
            }
            tracing::info!("using the default service level, not that for low latency: {error}");
            make(QpInit { service_level: 0, ..*init })
        });
        let qp = qp.map_err(|error| advice::queue("open a queue pair", self.attr.max_qp, error))?;
        tracing::info!("the data path of queue pair {} is {}", qp.number(), send_cq.data_path());
        Ok(qp)
    }

    /// Returns whether an `IBV_WR_*` operation stores aligned 128 bytes in order. libibverbs answers
    /// only for a queue pair.
    pub fn is_in_order(&self, pd: &Arc<Pd>, opcode: u32) -> Result<bool, Error> {
        let attr = QpAttr::default().tx_depth(1).rx_depth(1).unsolicited_write_recv(false);
        let cq = Cq::construct_with_defaults(&self.context)
            .map_err(|error| advice::queue("open a completion queue", self.attr.max_cq, error))?;
        let qp = Qp::construct(pd, &cq, &cq, &self.qp_init(&attr)?.0)
            .map_err(|error| advice::queue("open a queue pair", self.attr.max_qp, error))?;
        Ok(qp.is_in_order_aligned_128(opcode))
    }

    /// Returns the endpoint address of a queue pair on this adapter.
    pub fn addr_of(&self, qp: &Qp, init: &QpInit) -> Result<Addr, Error> {
        let too_wide = |_| Error::NoDevice("a queue pair number does not fit an address".into());
        let qpn = qp.number().try_into().map_err(too_wide)?;
        Ok(Addr { gid: self.attr.gid, qpn, connid: init.qkey, host: 0 })
    }

    pub fn device_attr(&self) -> DeviceAttr {
        let (name, adapter) = (self.name.clone(), Some(self.attr.clone()));
        DeviceAttr { name, backend: Backend::Verbs, caps: self.caps, adapter }
    }
}

fn verbs_abi() -> Option<u32> {
    std::fs::read_to_string("/sys/class/infiniband_verbs/abi_version").ok()?.trim().parse().ok()
}

/// Returns the PCI function that a sysfs link names, if the kernel has it: programs look it up.
fn pci_addr(link: &Path) -> Option<PciAddr> {
    let function = link.canonicalize().ok().filter(|path| path.starts_with("/sys/devices"))?;
    function.file_name()?.to_str()?.parse().ok()
}

fn caps(efa: Option<efadv_device_attr>, port: &ibv_port_attr) -> Caps {
    let Some(efa) = efa else {
        return Caps { packet_size: 128 << port.active_mtu, ..Caps::default() };
    };
    let rdma_read = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ != 0;
    let rdma_write = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE != 0;
    Caps {
        // EFA's packets are longer than any MTU that `active_mtu` can encode.
        packet_size: port.max_msg_sz as usize,
        rdma_read,
        rdma_write,
        unsolicited_write_recv: efa.device_caps & EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV
            != 0,
        direct_qp: true,
        max_rdma_size: if rdma_read || rdma_write { efa.max_rdma_size as usize } else { 0 },
        ..Caps::default()
    }
}

/// Returns bits per second, from InfiniBand's codes for a lane's speed and for the number of lanes.
fn link_speed(speed: u8, width: u8) -> u64 {
    const MEGABITS: [u64; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    const LANES: [u64; 5] = [1, 4, 8, 12, 2];
    let decode = |table: &[u64], code: u8| table.get(code.trailing_zeros() as usize).copied();
    decode(&MEGABITS, speed).zip(decode(&LANES, width)).map_or(0, |(a, b)| a * b * 1_000_000)
}

#[test]
fn link_speeds_are_lanes_times_their_speed() {
    assert_eq!(link_speed(32, 2), 100_000_000_000);
    assert_eq!(link_speed(64, 4), 400_000_000_000);
    assert_eq!([link_speed(0, 2), link_speed(32, 0), link_speed(32, 64)], [0; 3]);
}

#[test]
fn a_pci_function_that_the_kernel_does_not_have_has_no_address() {
    let root = tempfile::tempdir().unwrap();
    let function = root.path().join("0000:00:06.0");
    std::fs::create_dir(&function).unwrap();
    assert_eq!(pci_addr(&function), None);
}
