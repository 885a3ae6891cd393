//! The checked-in declarations agree with the installed headers, as the C compiler reads them.

use std::fmt::Write as _;
use std::mem::offset_of;
use std::process::Command;

use tagwire_transports::rdma::device::verbs::sys::*;

/// Adds to `$claims` a structure's size and its fields' offsets. Newer headers append fields to
/// the structures compared with `>=`, and their functions allow for that.
macro_rules! layouts {
    ($claims:ident; $($name:ident $size:tt { $($($field:ident).+ $(= $c:ident)?)* })*) => {$(
        let name = stringify!($name);
        $claims.push(format!("sizeof(struct {name}) {} {}", stringify!($size), size_of::<$name>()));
        $(
            let field = [$(stringify!($c),)? stringify!($($field).+)][0];
            $claims.push(format!("offsetof(struct {name}, {field}) == {}", offset_of!($name, $($field).+)));
        )*
    )*};
}

fn compiles(claims: &[String]) -> Result<(), String> {
    let mut source = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    source += "#include <infiniband/mlx5dv.h>\n";
    source += "#include <infiniband/ib.h>\n#include <rdma/rdma_cma.h>\n";
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, \"\");").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layout.c");
    std::fs::write(&path, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(path).output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn structures_have_the_headers_layouts() {
    let mut claims = Vec::new();
    layouts! { claims;
        ibv_context == { ops cmd_fd async_fd abi_compat }
        ibv_context_ops == { poll_cq req_notify_cq post_send post_recv post_srq_recv }
        ibv_comp_channel == { fd }
        ibv_device_attr == {
            max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cqe max_qp_rd_atom
            max_qp_init_rd_atom max_srq max_srq_wr max_srq_sge phys_port_cnt
        }
        ibv_port_attr >= {
            state active_mtu gid_tbl_len max_msg_sz lid active_width active_speed link_layer flags
        }
        ibv_gid_entry >= { gid gid_type }
        ibv_async_event == { element event_type }
        ibv_mr == { lkey rkey }
        ibv_cq == { cq_context }
        ibv_srq == { srq_context }
        ibv_qp == { srq qp_num state qp_type }
        ibv_qp_ex >= {
            wr_id wr_flags wr_send wr_set_ud_addr wr_set_xrc_srqn wr_set_inline_data wr_set_sge
            wr_set_sge_list wr_start wr_complete wr_abort
        }
        ibv_cq_ex >= { status wr_id start_poll next_poll end_poll read_byte_len }
        ibv_cq_init_attr_ex >= { cqe cq_context channel wc_flags comp_mask flags }
        ibv_parent_domain_init_attr >= { pd td comp_mask }
        ibv_ah_attr == { grh.dgid grh.sgid_index grh.hop_limit dlid is_global port_num }
        ibv_xrcd_init_attr >= { comp_mask fd oflags }
        ibv_srq_init_attr == { srq_context attr.max_wr attr.max_sge attr.srq_limit }
        ibv_srq_init_attr_ex >= { srq_context attr comp_mask srq_type pd xrcd cq }
        ibv_qp_cap == { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
        ibv_qp_init_attr == { send_cq recv_cq srq cap qp_type sq_sig_all }
        ibv_qp_init_attr_ex >= { send_cq recv_cq srq cap qp_type comp_mask pd xrcd send_ops_flags }
        ibv_qp_open_attr >= { comp_mask qp_num xrcd qp_context qp_type }
        ibv_qp_attr >= {
            qp_state path_mtu qkey rq_psn sq_psn dest_qp_num qp_access_flags ah_attr pkey_index
            max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        }
        ibv_sge == { addr length lkey }
        ibv_recv_wr == { wr_id next sg_list num_sge }
        ibv_send_wr == {
            wr_id next sg_list num_sge opcode send_flags __bindgen_anon_1 = imm_data
            wr.rdma.remote_addr wr.rdma.rkey wr.ud.ah wr.ud.remote_qpn wr.ud.remote_qkey
            qp_type.xrc.remote_srqn
        }
        ibv_wc == {
            wr_id status opcode byte_len __bindgen_anon_1 = imm_data qp_num src_qp wc_flags slid
        }
    }
    // This table grows at its front, so its fields are placed from its end.
    macro_rules! from_end {
        ($($field:ident)*) => {$(
            let distance = size_of::<verbs_context>() - offset_of!(verbs_context, $field);
            claims.push(format!(
                "sizeof(struct verbs_context) - offsetof(struct verbs_context, {}) == {distance}",
                stringify!($field)
            ));
        )*};
    }
    from_end!(context sz query_port open_xrcd close_xrcd create_srq_ex get_srq_num create_qp_ex open_qp);
    from_end!(create_cq_ex alloc_td dealloc_td alloc_parent_domain);
    compiles(&claims).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(compiles(&["sizeof(struct ibv_sge) == 1".into()]).is_err());
}

#[test]
fn constants_have_the_headers_values() {
    let mlx5 = [
        include_str!("../../src/rdma/device/mlx5/dv.rs"),
        include_str!("../../src/rdma/device/mlx5/layout.rs"),
    ];
    let claims: Vec<_> = (include_str!("../../src/rdma/device/verbs/sys.rs").lines())
        .chain(mlx5.iter().flat_map(|it| it.lines()).filter(|it| it.starts_with("pub const MLX5")))
        .filter_map(|line| {
            let (name, rest) = line.strip_prefix("pub const ")?.split_once(':')?;
            let value = rest.split_once('=')?.1.trim_end_matches(';');
            // These mark the end of a list that grows.
            (!name.ends_with("_RESERVED")).then(|| format!("{name} == {value}"))
        })
        .collect();
    assert!(claims.len() > 150, "{}", claims.len());
    compiles(&claims).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
fn what_is_used_of_librdmacm_is_as_its_headers_have_it() {
    use tagwire_transports::rdma::device::GROUP_QKEY;
    use tagwire_transports::rdma::device::verbs::cm::*;

    let mut claims = Vec::new();
    layouts! { claims;
        rdma_event_channel == { fd }
        rdma_cm_event == { event status ud = param }
        rdma_ud_param == { ah_attr qp_num qkey }
        sockaddr_ib == { sib_family sib_pkey sib_flowinfo sib_addr sib_sid sib_sid_mask sib_scope_id }
    }
    claims.extend([
        format!("AF_IB == {AF_IB} && RDMA_PS_UDP == {DATAGRAM_PORT_SPACE}"),
        format!("RDMA_CM_EVENT_MULTICAST_JOIN == {RDMA_CM_EVENT_MULTICAST_JOIN}"),
        format!("RDMA_IB_IP_PS_UDP == {DATAGRAM_SERVICE_ID}"),
        format!("RDMA_IB_IP_PS_MASK == {RDMA_IB_IP_PS_MASK}ULL"),
        format!("RDMA_UDP_QKEY == {}", GROUP_QKEY.get()),
    ]);
    compiles(&claims).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
fn what_is_used_of_mlx5dv_is_as_its_header_has_it() {
    use tagwire_transports::rdma::device::mlx5::dv::*;
    use tagwire_transports::rdma::device::mlx5::layout::{
        AddressVector as mlx5_wqe_av, Cqe as mlx5_cqe64, Cqe as mlx5_err_cqe,
        DataSegment as mlx5_wqe_data_seg, NEXT_WQE_INDEX, SYNDROMES,
    };

    let mut claims = Vec::new();
    layouts! { claims;
        mlx5dv_context >= { flags comp_mask }
        mlx5dv_qp >= { dbrec sq.buf sq.wqe_cnt rq.buf rq.wqe_cnt rq.stride bf.reg bf.size comp_mask }
        mlx5dv_cq >= { buf dbrec cqe_cnt cqe_size cq_uar cqn comp_mask }
        mlx5dv_srq >= { buf dbrec stride head tail comp_mask }
        mlx5dv_ah >= { av comp_mask }
        mlx5_wqe_av == { key dqp_dct }
        mlx5_wqe_data_seg == { byte_count lkey addr }
        mlx5_cqe64 == {
            slid flags_rqpn srqn_uidx imm_inval_pkey byte_cnt sop_drop_qpn wqe_counter op_own
        }
        mlx5_err_cqe == { vendor_err_synd syndrome wqe_counter }
    }
    claims.push(format!(
        "offsetof(struct mlx5_wqe_srq_next_seg, next_wqe_index) == {NEXT_WQE_INDEX}"
    ));
    let names = [
        "LOCAL_LENGTH LOC_LEN",
        "LOCAL_QP_OP LOC_QP_OP",
        "LOCAL_PROT LOC_PROT",
        "WR_FLUSH WR_FLUSH",
        "MW_BIND MW_BIND",
        "BAD_RESP BAD_RESP",
        "LOCAL_ACCESS LOC_ACCESS",
        "REMOTE_INVAL_REQ REM_INV_REQ",
        "REMOTE_ACCESS REM_ACCESS",
        "REMOTE_OP REM_OP",
        "TRANSPORT_RETRY_EXC RETRY_EXC",
        "RNR_RETRY_EXC RNR_RETRY_EXC",
        "REMOTE_ABORTED REM_ABORT",
    ];
    for (names, (syndrome, status)) in names.into_iter().zip(SYNDROMES) {
        let (ours, theirs) = names.split_once(' ').unwrap();
        claims.push(format!("MLX5_CQE_SYNDROME_{ours}_ERR == {syndrome}"));
        claims.push(format!("IBV_WC_{theirs}_ERR == {status}"));
    }
    compiles(&claims).unwrap_or_else(|errors| panic!("{errors}"));
}
