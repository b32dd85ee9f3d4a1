/*
 * The file that programs know as libibverbs.so.1. The adapter is in libefa-emu.so, on which it
 * depends; here is the rest of the ABI, so that librdmacm, libmlx5 and the like still load.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define NAMES(function, ...) \
	const char *function(unsigned value) \
	{ \
		static const char *const names[] = { __VA_ARGS__ }; \
		bool known = value < sizeof(names) / sizeof(*names) && names[value]; \
		return known ? names[value] : "unknown"; \
	}

NAMES(ibv_wc_status_str, "success", "local length error", "local QP operation error",
      [4] = "local protection error", "work request flushed", [9] = "remote invalid request error",
      "remote access error", "remote operation error", [13] = "RNR retry counter exceeded",
      [15] = "remote invalid RD request", [20] = "response timeout error", "general error")
NAMES(ibv_port_state_str, [1] = "down", "init", "armed", "active")
NAMES(ibv_node_type_str, [7] = "unspecified")
NAMES(ibv_event_type_str, NULL)
NAMES(ibv_wr_opcode_str, "rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read")

int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/%s", directory, file);
	int fd = size ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	if (fd < 0)
		return -1;
	ssize_t len = read(fd, text, size - 1);
	close(fd);
	if (len > 0 && text[len - 1] == '\n')
		len--;
	if (len >= 0)
		text[len] = 0;
	return len;
}

bool verbs_allow_disassociate_destroy;

/* Nothing to do: a fork is safe, and other adapters' drivers are not used. */
#define NOTHING(name) int name(void) { return 0; }
NOTHING(ibv_dofork_range) NOTHING(ibv_dontfork_range) NOTHING(verbs_register_driver_25)
NOTHING(verbs_register_driver_34) NOTHING(verbs_register_driver_57)
NOTHING(verbs_register_driver_59) NOTHING(verbs_register_driver_60)
NOTHING(verbs_register_driver_61) NOTHING(verbs_register_driver_62)
NOTHING(verbs_register_driver_63) NOTHING(verbs_register_driver_64)
NOTHING(verbs_register_driver_65) NOTHING(verbs_register_driver_66)
NOTHING(verbs_register_driver_67) NOTHING(verbs_register_driver_68)
NOTHING(verbs_register_driver_69) NOTHING(verbs_register_driver_70)
NOTHING(verbs_register_driver_71) NOTHING(verbs_register_driver_72)

/* What an EFA adapter lacks, or only drivers call, fails in the way of its kind of function. */
#define NO_OBJECT(name) void *name(void) { errno = EOPNOTSUPP; return NULL; }
#define MINUS_ONE(name) int name(void) { errno = EOPNOTSUPP; return -1; }
#define REFUSED(name) int name(void) { return errno = EOPNOTSUPP; }

NO_OBJECT(_verbs_init_and_alloc_context) NO_OBJECT(ibv_alloc_buf) NO_OBJECT(ibv_alloc_dmah)
NO_OBJECT(ibv_create_ah_from_wc) NO_OBJECT(ibv_create_comp_cntr) NO_OBJECT(ibv_create_srq)
NO_OBJECT(ibv_dmabuf_heap_alloc) NO_OBJECT(ibv_dmabuf_heap_cc_shared_init)
NO_OBJECT(ibv_import_device) NO_OBJECT(ibv_import_dm) NO_OBJECT(ibv_import_mr)
NO_OBJECT(ibv_import_pd) NO_OBJECT(ibv_reg_buf_mr) NO_OBJECT(ibv_reg_mr_ex)
NO_OBJECT(verbs_open_device)

MINUS_ONE(ibv_dm_export_dmabuf_fd) MINUS_ONE(ibv_export_buf_dmabuf_fd)
MINUS_ONE(ibv_init_ah_from_wc) MINUS_ONE(ibv_rate_to_mbps) MINUS_ONE(ibv_rate_to_mult)
MINUS_ONE(ibv_read_ibdev_sysfs_file) MINUS_ONE(ibv_rereg_mr) MINUS_ONE(mbps_to_ibv_rate)
MINUS_ONE(mult_to_ibv_rate)

REFUSED(__ioctl_final_num_attrs) REFUSED(__verbs_log) REFUSED(_ibv_query_comp_cntr_caps)
REFUSED(execute_ioctl) REFUSED(ibv_ack_async_event) REFUSED(ibv_attach_mcast)
REFUSED(ibv_cmd_advise_mr) REFUSED(ibv_cmd_alloc_dm) REFUSED(ibv_cmd_alloc_dmah)
REFUSED(ibv_cmd_alloc_mw) REFUSED(ibv_cmd_alloc_pd) REFUSED(ibv_cmd_attach_mcast)
REFUSED(ibv_cmd_close_xrcd) REFUSED(ibv_cmd_create_ah) REFUSED(ibv_cmd_create_comp_cntr)
REFUSED(ibv_cmd_create_counters) REFUSED(ibv_cmd_create_cq) REFUSED(ibv_cmd_create_cq_ex)
REFUSED(ibv_cmd_create_cq_ex2) REFUSED(ibv_cmd_create_flow) REFUSED(ibv_cmd_create_flow_action_esp)
REFUSED(ibv_cmd_create_qp) REFUSED(ibv_cmd_create_qp_ex) REFUSED(ibv_cmd_create_qp_ex2)
REFUSED(ibv_cmd_create_rwq_ind_table) REFUSED(ibv_cmd_create_srq) REFUSED(ibv_cmd_create_srq_ex)
REFUSED(ibv_cmd_create_wq) REFUSED(ibv_cmd_dealloc_mw) REFUSED(ibv_cmd_dealloc_pd)
REFUSED(ibv_cmd_dereg_mr) REFUSED(ibv_cmd_destroy_ah) REFUSED(ibv_cmd_destroy_comp_cntr)
REFUSED(ibv_cmd_destroy_counters) REFUSED(ibv_cmd_destroy_cq) REFUSED(ibv_cmd_destroy_flow)
REFUSED(ibv_cmd_destroy_flow_action) REFUSED(ibv_cmd_destroy_qp)
REFUSED(ibv_cmd_destroy_rwq_ind_table) REFUSED(ibv_cmd_destroy_srq) REFUSED(ibv_cmd_destroy_wq)
REFUSED(ibv_cmd_detach_mcast) REFUSED(ibv_cmd_export_dmabuf_fd) REFUSED(ibv_cmd_free_dm)
REFUSED(ibv_cmd_free_dmah) REFUSED(ibv_cmd_get_context) REFUSED(ibv_cmd_inc_comp_cntr)
REFUSED(ibv_cmd_inc_err_comp_cntr) REFUSED(ibv_cmd_modify_cq)
REFUSED(ibv_cmd_modify_flow_action_esp) REFUSED(ibv_cmd_modify_qp) REFUSED(ibv_cmd_modify_qp_ex)
REFUSED(ibv_cmd_modify_srq) REFUSED(ibv_cmd_modify_wq) REFUSED(ibv_cmd_open_qp)
REFUSED(ibv_cmd_open_xrcd) REFUSED(ibv_cmd_poll_cq) REFUSED(ibv_cmd_post_recv)
REFUSED(ibv_cmd_post_send) REFUSED(ibv_cmd_post_srq_recv) REFUSED(ibv_cmd_qp_attach_comp_cntr)
REFUSED(ibv_cmd_query_comp_cntr_caps) REFUSED(ibv_cmd_query_context)
REFUSED(ibv_cmd_query_device_any) REFUSED(ibv_cmd_query_mr) REFUSED(ibv_cmd_query_port)
REFUSED(ibv_cmd_query_port_speed) REFUSED(ibv_cmd_query_qp) REFUSED(ibv_cmd_query_srq)
REFUSED(ibv_cmd_read_comp_cntr) REFUSED(ibv_cmd_read_counters) REFUSED(ibv_cmd_read_err_comp_cntr)
REFUSED(ibv_cmd_reg_dm_mr) REFUSED(ibv_cmd_reg_dmabuf_mr) REFUSED(ibv_cmd_reg_mr)
REFUSED(ibv_cmd_reg_mr_ex) REFUSED(ibv_cmd_req_notify_cq) REFUSED(ibv_cmd_rereg_mr)
REFUSED(ibv_cmd_resize_cq) REFUSED(ibv_cmd_set_comp_cntr) REFUSED(ibv_cmd_set_err_comp_cntr)
REFUSED(ibv_copy_ah_attr_from_kern) REFUSED(ibv_copy_path_rec_from_kern)
REFUSED(ibv_copy_path_rec_to_kern) REFUSED(ibv_copy_qp_attr_from_kern) REFUSED(ibv_dealloc_dmah)
REFUSED(ibv_destroy_comp_cntr) REFUSED(ibv_destroy_srq) REFUSED(ibv_detach_mcast)
REFUSED(ibv_dmabuf_heap_destroy) REFUSED(ibv_dmabuf_heap_free) REFUSED(ibv_free_buf)
REFUSED(ibv_inc_comp_cntr) REFUSED(ibv_inc_err_comp_cntr) REFUSED(ibv_modify_srq)
REFUSED(ibv_qp_attach_comp_cntr) REFUSED(ibv_query_ece) REFUSED(ibv_query_port_speed)
REFUSED(ibv_query_srq) REFUSED(ibv_read_comp_cntr) REFUSED(ibv_read_err_comp_cntr)
REFUSED(ibv_register_driver) REFUSED(ibv_resize_cq) REFUSED(ibv_resolve_eth_l2_from_gid)
REFUSED(ibv_set_comp_cntr) REFUSED(ibv_set_ece) REFUSED(ibv_set_err_comp_cntr)
REFUSED(ibv_unimport_dm) REFUSED(ibv_unimport_mr) REFUSED(ibv_unimport_pd) REFUSED(verbs_init_cq)
REFUSED(verbs_set_ops) REFUSED(verbs_uninit_context)
