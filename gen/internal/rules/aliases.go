package rules

// aliases is the part of package efa that is generated. Each name is promised
// for ever, so the general enums give only the members that mean something on EFA.
var aliases = []Alias{
	{
		Name: "AccessFlags", Enum: "ibv_access_flags", Prefix: "Access",
		Doc:  "says who may read and write a memory region",
		Only: "LOCAL_WRITE REMOTE_WRITE REMOTE_READ HUGETLB RELAXED_ORDERING",
	},
	{
		Name: "SendFlags", Enum: "ibv_send_flags", Prefix: "Send",
		Doc:  "holds the options of one send request",
		Only: "FENCE SIGNALED SOLICITED INLINE",
	},
	{
		Name: "QPType", Enum: "ibv_qp_type", Prefix: "QPType",
		Doc:  "is a queue pair's transport",
		Only: "UD SRD",
	},
	{
		Name: "QPState", Enum: "ibv_qp_state", Prefix: "QPState",
		Doc:  "is a queue pair's state",
		Only: "RESET INIT RTR RTS SQD SQE ERR",
	},
	{
		Name: "QPAttrMask", Enum: "ibv_qp_attr_mask", Prefix: "QPAttr",
		Doc:  "chooses the attributes of a queue pair to modify",
		Only: "STATE CUR_STATE EN_SQD_ASYNC_NOTIFY PKEY_INDEX PORT QKEY RNR_RETRY SQ_PSN CAP",
	},
	{
		Name: "WCStatus", Enum: "ibv_wc_status", Prefix: "WC",
		Doc: "is the outcome of a request",
		Only: `SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR BAD_RESP_ERR LOC_ACCESS_ERR
			REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR RNR_RETRY_EXC_ERR REM_INV_RD_REQ_ERR
			REM_ABORT_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR`,
	},
	{
		Name: "WCOpcode", Enum: "ibv_wc_opcode", Prefix: "WC",
		Doc:  "is the kind of work that completed",
		Only: "SEND RDMA_WRITE RDMA_READ RECV RECV_RDMA_WITH_IMM",
	},
	{
		Name: "WCFlags", Enum: "ibv_wc_flags", Prefix: "WC",
		Doc:  "says what a completion carries",
		Only: "GRH WITH_IMM",
	},
	{
		Name: "WCFields", Enum: "ibv_create_cq_wc_flags", Prefix: "WCField",
		Doc:   "chooses the fields that an extended completion queue reports",
		Only:  "BYTE_LEN IMM QP_NUM SRC_QP SLID SL DLID_PATH_BITS",
		Named: map[string]string{"IBV_WC_STANDARD_FLAGS": "WCFieldsStandard"},
	},
	{
		Name: "SendOps", Enum: "ibv_qp_create_send_ops_flags", Prefix: "SendOp",
		Doc:  "holds the operations that a queue pair may post",
		Only: "SEND SEND_WITH_IMM RDMA_WRITE RDMA_WRITE_WITH_IMM RDMA_READ",
	},
	{
		Name: "WROpcode", Enum: "ibv_wr_opcode", Prefix: "WR",
		Doc:  "is an operation as the verbs number it",
		Only: "SEND SEND_WITH_IMM RDMA_WRITE RDMA_WRITE_WITH_IMM RDMA_READ",
	},
	{
		Name: "EventType", Enum: "ibv_event_type", Prefix: "Event",
		Doc: "is the kind of an asynchronous event",
		Only: `CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED DEVICE_FATAL PORT_ACTIVE PORT_ERR
			PKEY_CHANGE GID_CHANGE DEVICE_SPEED_CHANGE`,
	},
	{Name: "PortCapFlags", Enum: "ibv_port_cap_flags", Prefix: "PortCap", Doc: "holds a port's capabilities", Only: "IP_BASED_GIDS"},
	{Name: "MTU", Enum: "ibv_mtu", Prefix: "MTU", Doc: "is a code for a maximum transfer unit"},
	{Name: "PortState", Enum: "ibv_port_state", Prefix: "Port", Doc: "is a port's logical state"},
	{Name: "LinkLayer", Enum: "ibv_link_layer", Prefix: "LinkLayer", Doc: "is a port's link protocol"},
	{Name: "Caps", Enum: "efadv_device_caps", Prefix: "Cap", Doc: "holds what an EFA device can do"},
	{Name: "ProcessingHints", Enum: "efadv_wr_processing_hint", Prefix: "Hint", Doc: "tells the device how a request is best handled"},
	{Name: "WQCaps", Enum: "efadv_wq_caps", Prefix: "WQCap", Doc: "holds what a work queue's ring supports"},
	{Name: "MRValidity", Enum: "efadv_mr_attr_validity", Prefix: "MRValid", Doc: "says which of a memory region's interconnect ids are known"},
	{Name: "CounterOps", Enum: "ibv_qp_attach_comp_cntr_op", Prefix: "CounterOp", Doc: "holds the operations that a completion counter counts"},
}
