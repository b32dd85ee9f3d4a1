//! Tables of operations. Callers jump through a slot without looking, so none is ever null.

/// An `extern "C"` function, whose signature is the one that the headers give this slot.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(pub *const ());

// SAFETY: it points to code.
unsafe impl Sync for Slot {}

impl Slot {
    /// Fits any slot that returns an error number: the caller removes the arguments, and `int` is
    /// the low half of `ssize_t`, in the C ABIs that libfabric runs on.
    pub const fn refusing<const ERRNO: i32>() -> Self {
        extern "C" fn refuse<const ERRNO: i32>() -> isize {
            -(ERRNO as isize)
        }
        Self(refuse::<ERRNO> as *const ())
    }
}

tables! {
    fi_ops { close bind control ops_open tostr ops_set }
    fi_ops_fabric { domain passive_ep eq_open wait_open trywait domain2 }
    fi_ops_domain {
        av_open cq_open endpoint scalable_ep cntr_open poll_open stx_ctx srx_ctx
        query_atomic query_collective endpoint2
    }
    fi_ops_mr { reg regv regattr }
    fi_ops_av {
        insert insertsvc insertsym remove lookup straddr av_set
        insert_auth_key lookup_auth_key set_user_id
    }
    fi_ops_eq { read readerr write sread strerror }
    fi_ops_cq { read readfrom readerr sread sreadfrom signal strerror }
    fi_ops_cntr { read readerr add set wait adderr seterr }
    fi_ops_ep { cancel getopt setopt tx_ctx rx_ctx rx_size_left tx_size_left }
    fi_ops_cm { setname getname getpeer connect listen accept reject shutdown join }
    fi_ops_msg { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    fi_ops_tagged { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    fi_ops_rma { read readv readmsg write writev writemsg inject writedata injectdata }
    fi_ops_atomic {
        write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid
    }
    fi_ops_collective {
        barrier broadcast alltoall allreduce allgather reduce_scatter reduce scatter gather
        msg barrier2
    }
}
