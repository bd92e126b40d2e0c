// One of the vector unit's read ports: picks a vector, or one element to splat, out of a line and widens it to 32 bits.
// The inputs describe a read in the cycle in which it is asked. The outputs are valid `ReadLatency` + 1 cycles later.
module tpu_vector_port
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned LineBytes = 64
) (
    input  logic                             clk_i,
    // High while any instruction is in the unit.
    input  logic                             enable_i,
    input  logic                             valid_i,
    input  element_e                         element_i,
    input  logic                             splat_i,
    input  logic     [$clog2(LineBytes)-1:0] offset_i,
    input  logic     [      8*LineBytes-1:0] line_i,
    // The consumer chooses between these two, since picking one element of a line takes most of a cycle.
    output logic                             splat_o,
    output lane_t                            scalar_o,
    output lane_t    [            Lanes-1:0] vector_o
);

  typedef struct packed {
    logic                         valid;
    element_e                     element;
    logic                         splat;
    logic [$clog2(LineBytes)-1:0] offset;
  } request_t;

  request_t request;

  delay_line #(
      .Width ($bits(request_t)),
      .Cycles(ReadLatency)
  ) u_request (
      .clk_i,
      .enable_i,
      .data_i({valid_i, element_i, splat_i, offset_i}),
      .data_o(request)
  );

  // Element `index` of the aligned run of `count` elements that the request's offset lies in.
  function automatic lane_t widened(int unsigned count, int unsigned index);
    int unsigned offset;
    logic [7:0] narrow;
    offset = 32'(request.offset);
    case (request.element)
      ElementWord: return line_i[32*(offset/(4*count)*count+index)+:32];
      ElementHalf: return 32'(line_i[16*(offset/(2*count)*count+index)+:16]);
      default: begin
        narrow = line_i[8*(offset/count*count+index)+:8];
        return {{24{narrow[7] && request.element == ElementI8}}, narrow};
      end
    endcase
  endfunction

  always_ff @(posedge clk_i) begin
    if (request.valid) begin
      splat_o <= request.splat;
      if (request.splat) scalar_o <= widened(1, 0);
      else for (int lane = 0; lane < Lanes; lane++) vector_o[lane] <= widened(Lanes, lane);
    end
  end

endmodule
