// Where the two operands of a dense layer or a convolution are.
//
// Element k of row r of the inputs is at x[start of r + Window::offset(k)]. Weights are
// [panel][depth][PANEL], and the columns of the last panel are padded with zeros.

namespace convertkit {

// The depth counts through axes of these extents, the last one fastest. A dense layer has one axis,
// and a convolution has its taps and its channels.
template <int... EXTENTS>
struct Window;

template <int LAST>
struct Window<LAST> {
  static constexpr int kDepth = LAST;
  static __device__ __forceinline__ long long offset(unsigned k, const long long* strides) {
    return k * strides[0];
  }
};

template <int FIRST, int... REST>
struct Window<FIRST, REST...> {
  using Inner = Window<REST...>;
  static constexpr int kDepth = FIRST * Inner::kDepth;
  static __device__ __forceinline__ long long offset(unsigned k, const long long* strides) {
    return k / Inner::kDepth * strides[0] + Inner::offset(k % Inner::kDepth, strides + 1);
  }
};

// CHUNKED says that the inputs are aligned chunks of 16 consecutive bytes.
template <class WINDOW, int PANEL, int PANELS, bool CHUNKED>
struct Operands : WINDOW {
  static constexpr int kPanel = PANEL, kPanels = PANELS;
  static constexpr bool kChunked = CHUNKED;

  // A column's first weight. Columns past the last panel repeat it, and no one reads their results.
  static __device__ __forceinline__ long long column_start(int column) {
    const long long panel = column / PANEL < PANELS ? column / PANEL : PANELS - 1;
    return panel * WINDOW::kDepth * PANEL + column % PANEL;
  }
};

}  // namespace convertkit
