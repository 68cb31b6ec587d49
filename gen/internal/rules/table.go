package rules

// RDMACore is the table for rdma-core's verbs.h and efadv.h.
var RDMACore = Table{
	Release: 65,

	Excluded: map[string]string{
		"ibv_wr_opcode_str": "its symbol version is private to one release; WROpcode has a String method",
		"vext_field_avail":  "a macro that takes a type and a field name; unsafe.Offsetof does its work",
		"RDMA_UAPI_PTR":     "a macro that declares a field; the fields are bound",

		"ib_user_ioctl_verbs.h": "a copy of the kernel's ioctl ABI, which only libibverbs speaks; what verbs_api.h takes from it is bound",
	},

	Renamed: map[string]string{
		"IBV_PORT_LINK_SPEED_HDR_SUP":         "PortLinkSpeedHDRSup",
		"typeof efadv_memory_location.dmabuf": "EFADMABufLocation",
	},

	Enums: []Enum{
		// Members whose derived names would be unreadable, or taken.
		{Tag: "ibv_qp_type", Prefix: "IBV_QPT_", GoPrefix: "QPType"},
		{Tag: "ibv_qp_state", Prefix: "IBV_QPS_", GoPrefix: "QPState"},
		{Tag: "ibv_qp_attr_mask", Prefix: "IBV_QP_", GoPrefix: "QPAttr"},
		{Tag: "ibv_srq_type", Prefix: "IBV_SRQT_", GoPrefix: "SRQType"},
		{Tag: "ibv_wq_type", Prefix: "IBV_WQT_", GoPrefix: "WQType"},
		{Tag: "ibv_wq_state", Prefix: "IBV_WQS_", GoPrefix: "WQState"},
		{Tag: "ibv_wr_opcode", Prefix: "IBV_WR_", GoPrefix: "WROpcode"},
		{Tag: "ibv_flow_spec_type", Prefix: "IBV_FLOW_SPEC_", GoPrefix: "FlowSpecType"},
		{Tag: "ibv_flow_action_esp_keymat", Prefix: "IBV_FLOW_ACTION_ESP_KEYMAT_", GoPrefix: "FlowActionESPKeymatType"},
		{Tag: "ibv_flow_action_esp_replay", Prefix: "IBV_FLOW_ACTION_ESP_REPLAY_", GoPrefix: "FlowActionESPReplayType"},

		// Enums with too few members to show their prefix.
		{Tag: "ibv_flow_action_esp_keymat_aes_gcm_iv_algo", Prefix: "IBV_FLOW_ACTION_IV_ALGO_"},
		{Tag: "ibv_ind_table_init_attr_mask", Prefix: "IBV_CREATE_IND_TABLE_"},
		{Tag: "ibv_odp_general_caps", Prefix: "IBV_ODP_"},
		{Tag: "ibv_read_counters_flags", Prefix: "IBV_READ_COUNTERS_ATTR_"},
		{Tag: "ibv_rx_hash_function_flags", Prefix: "IBV_RX_HASH_FUNC_"},

		// Anonymous enums.
		{Tag: "ibv_link_layer", Prefix: "IBV_LINK_LAYER_"},
		{Tag: "efadv_device_caps", Prefix: "EFADV_DEVICE_ATTR_CAPS_"},
		{Tag: "efadv_sq_depth_flags", Prefix: "EFADV_SQ_DEPTH_ATTR_"},
		{Tag: "efadv_qp_driver_type", Prefix: "EFADV_QP_DRIVER_TYPE_"},
		{Tag: "efadv_qp_flags", Prefix: "EFADV_QP_FLAGS_"},
		{Tag: "efadv_wr_flags", Prefix: "EFADV_WR_EX_WITH_"},
		{Tag: "efadv_wq_caps", Prefix: "EFADV_WQ_CAPS_"},
		{Tag: "efadv_wc_flags", Prefix: "EFADV_WC_EX_WITH_"},
		{Tag: "efadv_cq_init_flags", Prefix: "EFADV_CQ_INIT_FLAGS_"},
		{Tag: "efadv_memory_location_type", Prefix: "EFADV_MEMORY_LOCATION_"},
		{Tag: "efadv_comp_cntr_init_flags", Prefix: "EFADV_COMP_CNTR_INIT_WITH_"},
		{Tag: "efadv_mr_attr_validity", Prefix: "EFADV_MR_ATTR_VALIDITY_"},
		{Prefix: "IBV_WC_IP_CSUM_OK_SHIFT", Loose: true},
		{Prefix: "IBV_WC_STANDARD_FLAGS", Loose: true},
		{Prefix: "IBV_CREATE_CQ_SUP_WC_FLAGS", Loose: true},
		{Prefix: "IBV_SYSFS_", Loose: true},
	},

	Joined: map[string]string{
		"IBV_WC_STANDARD_FLAGS":            "ibv_create_cq_wc_flags",
		"IBV_CREATE_CQ_SUP_WC_FLAGS":       "ibv_create_cq_wc_flags",
		"IBV_ACCESS_OPTIONAL_FIRST":        "ibv_access_flags",
		"IBV_ACCESS_OPTIONAL_RANGE":        "ibv_access_flags",
		"IBV_DEVICE_RAW_SCATTER_FCS":       "ibv_device_cap_flags",
		"IBV_DEVICE_PCI_WRITE_END_PADDING": "ibv_device_cap_flags",
		"IBV_DEVICE_CC_DMA_BOUNCE":         "ibv_device_cap_flags",
	},

	Texts: map[string]string{
		"IBV_QPT_DRIVER": "SRD", // EFA's only driver-specific type
	},

	Typed:    typed,
	Results:  results,
	Hand:     hand,
	Versions: versions,
	Aliases:  aliases,
	Topics:   topics,

	DataPath: []string{
		"ibv_post_send", "ibv_post_*recv", "ibv_wr_*", "efadv_wr_*",
		"ibv_poll_cq", "ibv_*_poll", "ibv_wc_read_*", "efadv_wc_*",
		"ibv_req_notify_cq", "ibv_get_cq_event", "ibv_ack_cq_events",
		"ibv_read_*comp_cntr", "ibv_set_*comp_cntr", "ibv_inc_*comp_cntr", "ibv_memcpy_*_dm",
		"ibv_qp_to_qp_ex", "efadv_*_from_ibv_*_ex",
	},

	Wrapped: map[string]string{"ibv_dereg_mr": "unpinAfter"},

	Kept: []string{
		"*reg*_mr*.addr", "ibv_mr_init_attr.addr",
		"ibv_create_cq.cq_context", "*_attr*.*_context",
		"efadv_cq_init_attr.ext_mem_dmabuf", "efadv_comp_cntr_init_attr.*_ext_mem",
	},

	Borrowed: []string{"sockaddr", "sockaddr_in", "sockaddr_in6", "sockaddr_storage", "in_addr", "in6_addr"},

	Libc: map[string]Libc{
		"pthread_mutex_t": {Go: "pthreadMutex", Size: 40, Arm64Size: 48},
		"pthread_cond_t":  {Go: "pthreadCond", Size: 48},
		"struct timespec": {Go: "Timespec", Size: 16},
	},

	Appended: map[string][]Stage{
		"ibv_context_ops": {{"post_recv", 0}},
		"ibv_dm":          {{"memcpy_from_dm", 0}},
		"ibv_wq":          {{"post_recv", 0}},
		"ibv_qp_ex":       {{"wr_abort", 0}, {"wr_atomic_write", 44}, {"wr_flush", 45}},
		"ibv_cq_ex":       {{"read_completion_wallclock_ns", 0}},
		"efadv_cq":        {{"wc_read_sgid", 0}, {"wc_is_unsolicited", 52}},
		"efadv_qp":        {{"wr_set_processing_hints", 0}},
	},
}

var typed = map[string]string{
	"*reg*_mr*.addr":                             Address,
	"ibv_mr.addr":                                Address,
	"ibv_mr_init_attr.addr":                      Address,
	"ibv_context.abi_compat":                     Address,
	"*.access":                                   "ibv_access_flags",
	"*.*_access_flags":                           "ibv_access_flags",
	"*.send_flags":                               "ibv_send_flags",
	"ibv_qp_ex.wr_flags":                         "ibv_send_flags",
	"ibv_wc.wc_flags":                            "ibv_wc_flags",
	"ibv_wc_read_wc_flags.return":                "ibv_wc_flags",
	"ibv_*_qp.attr_mask":                         "ibv_qp_attr_mask",
	"ibv_gid_entry.gid_type":                     "ibv_gid_type",
	"ibv_port_attr.link_layer":                   "ibv_link_layer",
	"ibv_port_attr.port_cap_flags":               "ibv_port_cap_flags",
	"ibv_port_attr.port_cap_flags2":              "ibv_port_cap_flags2",
	"ibv_device_attr_ex.device_cap_flags_ex":     "ibv_device_cap_flags",
	"ibv_mr_init_attr.comp_mask":                 "ibv_mr_init_attr_mask",
	"ibv_rereg_mr.flags":                         "ibv_rereg_mr_flags",
	"ibv_rereg_mr.return":                        "ibv_rereg_mr_err_code",
	"ibv_cq_init_attr_ex.comp_mask":              "ibv_cq_init_attr_mask",
	"ibv_cq_init_attr_ex.flags":                  "ibv_create_cq_attr_flags",
	"ibv_cq_init_attr_ex.wc_flags":               "ibv_create_cq_wc_flags",
	"ibv_modify_cq_attr.attr_mask":               "ibv_cq_attr_mask",
	"ibv_qp_init_attr_ex.comp_mask":              "ibv_qp_init_attr_mask",
	"ibv_qp_init_attr_ex.create_flags":           "ibv_qp_create_flags",
	"ibv_qp_init_attr_ex.send_ops_flags":         "ibv_qp_create_send_ops_flags",
	"ibv_qp_open_attr.comp_mask":                 "ibv_qp_open_attr_mask",
	"ibv_query_qp_data_in_order.flags":           "ibv_query_qp_data_in_order_flags",
	"ibv_query_qp_data_in_order.return":          "ibv_query_qp_data_in_order_caps",
	"ibv_comp_cntr_caps.supported_qp_attach_ops": "ibv_qp_attach_comp_cntr_op",
	"ibv_qp_attach_comp_cntr_attr.op_mask":       "ibv_qp_attach_comp_cntr_op",
	"ibv_srq_init_attr_ex.comp_mask":             "ibv_srq_init_attr_mask",
	"ibv_modify_srq.srq_attr_mask":               "ibv_srq_attr_mask",
	"ibv_xrcd_init_attr.comp_mask":               "ibv_xrcd_init_attr_mask",
	"ibv_wq_init_attr.comp_mask":                 "ibv_wq_init_attr_mask",
	"ibv_wq_init_attr.create_flags":              "ibv_wq_flags",
	"ibv_wq_attr.attr_mask":                      "ibv_wq_attr_mask",
	"ibv_wq_attr.flags*":                         "ibv_wq_flags",
	"ibv_parent_domain_init_attr.comp_mask":      "ibv_parent_domain_init_attr_mask",
	"ibv_dmah_init_attr.comp_mask":               "ibv_dmah_init_attr_mask",
	"ibv_values_ex.comp_mask":                    "ibv_values_mask",

	"efadv_device_attr.device_caps":       "efadv_device_caps",
	"efadv_sq_depth_attr.flags":           "efadv_sq_depth_flags",
	"efadv_*.driver_qp_type":              "efadv_qp_driver_type",
	"efadv_qp_init_attr.flags":            "efadv_qp_flags",
	"efadv_qp_init_attr.wr_flags":         "efadv_wr_flags",
	"efadv_wq_attr.caps":                  "efadv_wq_caps",
	"efadv_wr_set_processing_hints.hints": "efadv_wr_processing_hint",
	"efadv_cq_init_attr.wc_flags":         "efadv_wc_flags",
	"efadv_cq_init_attr.flags":            "efadv_cq_init_flags",
	"efadv_memory_location.type":          "efadv_memory_location_type",
	"efadv_comp_cntr_init_attr.flags":     "efadv_comp_cntr_init_flags",
	"efadv_mr_attr.ic_id_validity":        "efadv_mr_attr_validity",
}

var results = map[string]Result{
	"ibv_poll_cq":                Count,
	"ibv_get_device_index":       Count,
	"ibv_get_pkey_index":         Count,
	"ibv_dm_export_dmabuf_fd":    Count,
	"ibv_export_buf_dmabuf_fd":   Count,
	"efadv_get_max_sq_depth":     Count,
	"efadv_get_max_rq_depth":     Count,
	"ibv_rate_to_mult":           Value,
	"ibv_rate_to_mbps":           Value,
	"ibv_query_qp_data_in_order": Value,
	"ibv_is_qpt_supported":       Truth,
	"ibv_rereg_mr":               Code,
	"ibv_qp_to_qp_ex":            View,
}

// versions is from rdma-core's debian/*.symbols. The first two predate its
// release numbers, which start at 11.
var versions = map[string]int{
	"IBVERBS_1.0": 11, "IBVERBS_1.1": 11, "IBVERBS_1.5": 20, "IBVERBS_1.6": 24,
	"IBVERBS_1.7": 25, "IBVERBS_1.8": 28, "IBVERBS_1.9": 30, "IBVERBS_1.10": 31,
	"IBVERBS_1.11": 32, "IBVERBS_1.12": 34, "IBVERBS_1.13": 35, "IBVERBS_1.14": 36,
	"IBVERBS_1.15": 59, "IBVERBS_1.16": 62, "IBVERBS_1.17": 64, "IBVERBS_1.18": 65,

	"EFA_1.0": 24, "EFA_1.1": 26, "EFA_1.2": 43, "EFA_1.3": 50,
	"EFA_1.4": 59, "EFA_1.5": 63, "EFA_1.6": 64, "EFA_1.7": 65,
}
