// Aligns table cells with their column headers when cells have `rowspan` or `colspan`.
import { type Element, getIntegerAttribute, type ParentNode } from './dom.ts'

const MAX_COLUMN_SPAN = 100
/** Per-page limit on the text that merged cells duplicate. */
const MAX_REPEATED_CHARACTERS = 2_000_000

interface Cell {
  text: string
  /** Number of rows that the cell still spans, including the current row. */
  remainingRows: number
}

export class TableGrid {
  /** The cells of earlier rows that span into the next row, indexed by column. */
  private spanningCells: (Cell | undefined)[] = []
  private section?: ParentNode | null
  private remainingCharacters = MAX_REPEATED_CHARACTERS

  /** Returns the text of each column of `row`, given its visible cells and their text. */
  alignRow(row: Element, rowCells: [element: Element, text: string][]): string[] {
    // A `rowspan` does not extend past its `<thead>` or `<tbody>`.
    const cells = row.parentNode === this.section ? this.spanningCells : []
    this.section = row.parentNode
    let columnIndex = 0
    for (const [element, text] of rowCells) {
      const columnCount = Math.min(Math.max(1, getIntegerAttribute(element, 'colspan') ?? 1), MAX_COLUMN_SPAN)
      // A `rowspan` of 0 extends to the end of the section.
      const remainingRows = (getIntegerAttribute(element, 'rowspan') ?? 1) || Infinity
      // A `<th>` is repeated in every column that it spans. A `<td>` appears once, so its value is not counted twice.
      const repeatedText = element.tagName === 'th' ? text : ''
      for (let index = 0; index < columnCount; index++) {
        while (cells[columnIndex]) columnIndex++
        cells[columnIndex] = { text: index === 0 ? text : this.repeatText(repeatedText), remainingRows }
      }
    }
    this.spanningCells = cells.map((cell) =>
      cell && cell.remainingRows > 1
        ? { text: this.repeatText(cell.text), remainingRows: cell.remainingRows - 1 }
        : undefined,
    )
    this.spanningCells.length = this.spanningCells.findLastIndex(Boolean) + 1
    return Array.from(cells, (cell) => cell?.text ?? '')
  }

  private repeatText(text: string): string {
    this.remainingCharacters -= text.length + ' | '.length
    if (this.remainingCharacters < 0)
      throw new Error(
        `The page has too many merged cells: they repeat more than ${MAX_REPEATED_CHARACTERS} characters.`,
      )
    return text
  }
}
