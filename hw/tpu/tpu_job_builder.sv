// Assembles a job from its words, and adds each term's strides times its counter into the base addresses.
// A word takes three stages: the counter is read, the strides are multiplied, and the job is updated.
module tpu_job_builder
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic              clk_i,
    input  logic              rst_ni,
    input  logic              valid_i,
    input  code_t             word_i,
    // Which part of the job the word belongs to, and its place there.
    input  part_e             part_i,
    input  logic  [      2:0] index_i,
    input  logic  [     31:0] word_address_i,
    // With a job's last word, a bit for its unit.
    input  logic  [Units-1:0] push_i,
    // A cycle after a term's word, the value of its counter.
    input  logic  [     31:0] count_i,
    output logic  [Units-1:0] push_o,
    output job_t              job_o
);

  localparam int unsigned WordBits = $bits(code_t);
  localparam int unsigned FirstBodyBits = WordBits - $bits(header_t);
  localparam int unsigned ChipStreams = ($bits(streams_t) - 32) / ChipAddressBits;

  typedef struct packed {
    code_t       word;
    part_e       part;
    logic [2:0]  index;
    logic [31:0] address;
  } stage_t;

  stage_t multiply_q, update_q;
  logic [1:0] valid_q;
  logic [1:0][Units-1:0] push_q;

  always_ff @(posedge clk_i) begin
    valid_q <= {valid_q[0], valid_i};
    {push_o, push_q} <= rst_ni ? {push_q, push_i} : '0;
    if (valid_i) multiply_q <= '{word: word_i, part: part_i, index: index_i, address: word_address_i};
    if (valid_q[0]) update_q <= multiply_q;
  end

  streams_t term;

  for (genvar stream = 0; stream <= ChipStreams; stream++) begin : g_stream
    localparam int unsigned Width = stream == 0 ? 32 : ChipAddressBits;
    localparam int unsigned Low = stream == 0 ? 0 : 32 + (stream - 1) * ChipAddressBits;

    truncated_multiplier #(
        .Width(Width)
    ) u_multiplier (
        .clk_i,
        .valid_i  (valid_q[0]),
        .left_i   (multiply_q.word[Low+:Width]),
        .right_i  (count_i[Width-1:0]),
        .product_o(term[Low+:Width])
    );
  end

  header_t header;
  address_word_t address_word;
  logic unused_fields;

  assign header = update_q.word[$bits(header_t)-1:0];
  assign address_word = update_q.word;
  assign unused_fields = ^header;

  always_ff @(posedge clk_i) begin
    if (valid_q[1]) begin
      // Read ahead of every write to the job, so that the simulator keeps no second copy of it.
      streams_t base;
      base = job_o.loop_nest.base;
      case (update_q.part)
        PartHead: begin
          job_o.axis_count     <= header.axes;
          job_o.body           <= BodyBits'(update_q.word[WordBits-1-:FirstBodyBits]);
          job_o.word           <= update_q.address;
          job_o.loop_nest.axes <= '0;
        end
        PartExtra: begin
          for (int extra = 0; extra < BodyBits / WordBits; extra++) begin
            if (update_q.index == 3'(extra)) job_o.body[FirstBodyBits+extra*WordBits+:WordBits] <= update_q.word;
          end
        end
        PartBase: job_o.loop_nest.base <= address_word.streams;
        PartTerm: job_o.loop_nest.base <= add_streams(base, term);
        default: begin
          for (int axis = 0; axis < Axes; axis++) begin
            if (update_q.index == 3'(axis)) job_o.loop_nest.axes[axis] <= address_word;
          end
        end
      endcase
    end
  end

endmodule
