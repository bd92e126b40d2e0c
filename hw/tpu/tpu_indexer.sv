// Turns the indices that a load brings into entries of the index bank: each is checked, counted from the end if it is
// negative, and multiplied by the pitch of the rows.
module tpu_indexer
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic                 clk_i,
    input  logic                 rst_ni,
    // A load into the index bank starts. Its settings stay here, so no other may start before it has retired.
    input  logic                 start_i,
    input  job_t                 job_i,
    input  logic                 valid_i,
    input  index_entry_t         entry_i,
    input  logic          [31:0] data_i,
    output report_t              report_o,
    output offset_write_t        write_o
);

  load_t next_load, load_q;
  logic [31:0] row_q, offset;
  index_entry_t [1:0] entry_q;
  logic [1:0] valid_q;
  logic unused_fields;

  assign next_load = job_i.body[$bits(load_t)-1:0];
  assign unused_fields = ^{job_i, load_q};

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      load_q        <= next_load;
      report_o.word <= job_i.word;
    end
    report_o.fault <= FaultNone;
    if (valid_i) begin
      logic signed [32:0] index, from_end;
      if (load_q.run[2]) index = {load_q.is_signed && data_i[31], data_i};
      else index = {{25{load_q.is_signed && data_i[7]}}, data_i[7:0]};
      from_end = index + 33'(load_q.rows);
      row_q <= index < 0 ? from_end[31:0] : index[31:0];
      if (rst_ni && (index < 0 ? from_end < 0 : index[31:0] >= load_q.rows)) report_o.fault <= FaultBadIndex;
    end
    valid_q <= {valid_q[0], rst_ni && valid_i};
    entry_q <= {entry_q[0], entry_i};
  end

  truncated_multiplier u_multiplier (
      .clk_i,
      .valid_i  (valid_q[0]),
      .left_i   (row_q),
      .right_i  (load_q.pitch),
      .product_o(offset)
  );

  assign write_o = '{valid: valid_q[1], entry: entry_q[1], offset: offset};

  always_ff @(posedge clk_i) if (rst_ni && start_i) settings_are_free : assert (!valid_i && !valid_q[0]);

endmodule
