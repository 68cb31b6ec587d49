package rules

// RDMACore is the table for rdma-core's verbs.h and efadv.h. Its Release is in headers/VERSION.
var RDMACore = Table{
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

	Enums: map[string]Enum{
		// Members whose derived names would be unreadable, or taken.
		"ibv_qp_type":                {Prefix: "IBV_QPT_", GoPrefix: "QPType"},
		"ibv_qp_state":               {Prefix: "IBV_QPS_", GoPrefix: "QPState"},
		"ibv_qp_attr_mask":           {Prefix: "IBV_QP_", GoPrefix: "QPAttr"},
		"ibv_srq_type":               {Prefix: "IBV_SRQT_", GoPrefix: "SRQType"},
		"ibv_wq_type":                {Prefix: "IBV_WQT_", GoPrefix: "WQType"},
		"ibv_wq_state":               {Prefix: "IBV_WQS_", GoPrefix: "WQState"},
		"ibv_wr_opcode":              {Prefix: "IBV_WR_", GoPrefix: "WROpcode"},
		"ibv_flow_spec_type":         {Prefix: "IBV_FLOW_SPEC_", GoPrefix: "FlowSpecType"},
		"ibv_flow_action_esp_keymat": {Prefix: "IBV_FLOW_ACTION_ESP_KEYMAT_", GoPrefix: "FlowActionESPKeymatType"},
		"ibv_flow_action_esp_replay": {Prefix: "IBV_FLOW_ACTION_ESP_REPLAY_", GoPrefix: "FlowActionESPReplayType"},

		// Enums with too few members to show their prefix.
		"ibv_flow_action_esp_keymat_aes_gcm_iv_algo": {Prefix: "IBV_FLOW_ACTION_IV_ALGO_"},
		"ibv_ind_table_init_attr_mask":               {Prefix: "IBV_CREATE_IND_TABLE_"},
		"ibv_odp_general_caps":                       {Prefix: "IBV_ODP_"},
		"ibv_read_counters_flags":                    {Prefix: "IBV_READ_COUNTERS_ATTR_"},
		"ibv_rx_hash_function_flags":                 {Prefix: "IBV_RX_HASH_FUNC_"},

		// Anonymous enums.
		"ibv_link_layer":             {Prefix: "IBV_LINK_LAYER_"},
		"efadv_device_caps":          {Prefix: "EFADV_DEVICE_ATTR_CAPS_"},
		"efadv_sq_depth_flags":       {Prefix: "EFADV_SQ_DEPTH_ATTR_"},
		"efadv_qp_driver_type":       {Prefix: "EFADV_QP_DRIVER_TYPE_"},
		"efadv_qp_flags":             {Prefix: "EFADV_QP_FLAGS_"},
		"efadv_wr_flags":             {Prefix: "EFADV_WR_EX_WITH_"},
		"efadv_wq_caps":              {Prefix: "EFADV_WQ_CAPS_"},
		"efadv_wc_flags":             {Prefix: "EFADV_WC_EX_WITH_"},
		"efadv_cq_init_flags":        {Prefix: "EFADV_CQ_INIT_FLAGS_"},
		"efadv_memory_location_type": {Prefix: "EFADV_MEMORY_LOCATION_"},
		"efadv_comp_cntr_init_flags": {Prefix: "EFADV_COMP_CNTR_INIT_WITH_"},
		"efadv_mr_attr_validity":     {Prefix: "EFADV_MR_ATTR_VALIDITY_"},
		"ibv_wc_ip_csum_ok_shift":    {Prefix: "IBV_WC_IP_CSUM_OK_SHIFT", Loose: true},
		"ibv_wc_standard_flags":      {Prefix: "IBV_WC_STANDARD_FLAGS", Loose: true},
		"ibv_create_cq_sup_wc_flags": {Prefix: "IBV_CREATE_CQ_SUP_WC_FLAGS", Loose: true},
		"ibv_sysfs":                  {Prefix: "IBV_SYSFS_", Loose: true},
	},

	Joined: map[string]string{
		"IBV_WC_STANDARD_FLAGS":            "ibv_create_cq_wc_flags",
		"IBV_CREATE_CQ_SUP_WC_FLAGS":       "ibv_create_cq_wc_flags",
		"IBV_ACCESS_OPTIONAL_FIRST":        "ibv_access_flags",
		"IBV_ACCESS_OPTIONAL_RANGE":        "ibv_access_flags",
		"IBV_DEVICE_RAW_SCATTER_FCS":       "ibv_device_cap_flags",
		"IBV_DEVICE_PCI_WRITE_END_PADDING": "ibv_device_cap_flags",
		"IBV_DEVICE_CC_DMA_BOUNCE":         "ibv_device_cap_flags",

		"ETHERNET_LL_SIZE":                 Alone,
		"IBV_ADVISE_MR_FLAG_FLUSH":         Alone,
		"IBV_QPF_GRH_REQUIRED":             Alone,
		"IB_GRH_FLOWLABEL_MASK":            Alone,
		"IB_ROCE_UDP_ENCAP_VALID_PORT_MAX": Alone,
		"IB_ROCE_UDP_ENCAP_VALID_PORT_MIN": Alone,
	},

	Texts: map[string]string{
		"IBV_QPT_DRIVER": "SRD", // EFA's only driver-specific type
	},

	Typed:    typed,
	Unused:   unused,
	Funcs:    funcs,
	Hand:     hand,
	Versions: versions,
	Aliases:  aliases,
	Topics:   topics,

	Moved: map[string]Move{},

	Wrapped: map[string]string{"ibv_dereg_mr": "unpinAfter"},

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
