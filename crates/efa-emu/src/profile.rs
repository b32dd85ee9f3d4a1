//! The machines that can be emulated. docs/reference/cli.md gives the source of each fact.

use serde::{Deserialize, Serialize};

/// A kind of machine: a plain one with adapters of one generation, or an EC2 instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// 0xefa0: no RDMA.
    None,
    /// 0xefa1: RDMA read.
    Read,
    /// 0xefa2: RDMA read and write, and unsolicited write receive.
    Write,
    /// p4d.24xlarge.
    P4d,
    /// p5.48xlarge.
    P5,
    /// p5en.48xlarge.
    P5en,
    /// p6-b200.48xlarge, whose adapters have every feature.
    P6,
    /// hpc7a.96xlarge.
    Hpc7a,
}

/// What an adapter is, and what it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterSpec {
    /// The PCI device id, which is also `vendor_part_id`.
    pub part_id: u32,
    /// RDMA read.
    pub rdma_read: bool,
    /// RDMA write.
    pub rdma_write: bool,
    /// A write with immediate data need not use up a receive.
    pub unsolicited_write_recv: bool,
    /// A completion can give the GID of a sender that has no address handle.
    pub cq_with_sgid: bool,
    /// A CQ can have a completion channel.
    pub cq_notifications: bool,
    /// A CQ can be in a dmabuf.
    pub cq_with_ext_mem: bool,
    /// Each aligned block of 128 bytes is written in order.
    pub data_polling_128: bool,
    /// Completion counters.
    pub comp_cntr: bool,
    /// Request ids of 64 bits.
    pub req_id_64: bool,
    /// The most inline bytes in a WQE: 32, or 80 where there are 128-byte WQEs.
    pub inline_size_ex: u16,
    /// The speed of the link, in Gb/s.
    pub link_gbps: u32,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 8] = [
        Self::None,
        Self::Read,
        Self::Write,
        Self::P4d,
        Self::P5,
        Self::P5en,
        Self::P6,
        Self::Hpc7a,
    ];

    /// The name that `--profile` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
            Self::P4d => "p4d",
            Self::P5 => "p5",
            Self::P5en => "p5en",
            Self::P6 => "p6",
            Self::Hpc7a => "hpc7a",
        }
    }

    /// How many adapters the machine has, unless [`Options`](crate::Options) says otherwise.
    pub fn adapters(self) -> u8 {
        match self {
            Self::None | Self::Read | Self::Write => 1,
            Self::P4d => 4,
            Self::P5 => 32,
            Self::P5en => 16,
            Self::P6 => 8,
            Self::Hpc7a => 2,
        }
    }

    /// What each of its adapters is.
    pub fn adapter(self) -> AdapterSpec {
        let none = AdapterSpec {
            part_id: 0xefa0,
            rdma_read: false,
            rdma_write: false,
            unsolicited_write_recv: false,
            cq_with_sgid: true,
            cq_notifications: true,
            cq_with_ext_mem: false,
            data_polling_128: false,
            comp_cntr: false,
            req_id_64: false,
            inline_size_ex: 32,
            link_gbps: 100,
        };
        let read = AdapterSpec { part_id: 0xefa1, rdma_read: true, ..none };
        let write =
            AdapterSpec { part_id: 0xefa2, rdma_write: true, unsolicited_write_recv: true, ..read };
        match self {
            Self::None => none,
            Self::Read => read,
            Self::Write => write,
            Self::P4d => AdapterSpec { rdma_read: true, ..none },
            Self::P5 => AdapterSpec { part_id: 0xefa1, data_polling_128: true, ..write },
            Self::P5en => {
                AdapterSpec { cq_with_ext_mem: true, comp_cntr: true, link_gbps: 200, ..write }
            }
            Self::P6 => AdapterSpec {
                part_id: 0xefa3,
                cq_with_ext_mem: true,
                data_polling_128: true,
                comp_cntr: true,
                req_id_64: true,
                inline_size_ex: 80,
                link_gbps: 400,
                ..write
            },
            Self::Hpc7a => AdapterSpec { part_id: 0xefa1, link_gbps: 150, ..write },
        }
    }
}
