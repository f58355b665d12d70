/** Formats `cost` in USD, such as $12.50, $0.042 or $0.00031. */
export function formatUsd(cost: number): string {
  if (cost >= 0.01) return `$${cost.toFixed(cost < 1 ? 3 : 2)}`
  return `$${Number(cost.toPrecision(2)).toFixed(6).replace(/0+$/, '').replace(/\.$/, '.0')}`
}
