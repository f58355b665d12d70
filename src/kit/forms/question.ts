// Types and validation for form questions.
import { isRounded } from '../../lib/json/exact-numbers.ts'

export interface Question {
  message: string
  type?: 'text' | 'number' | 'confirm' | 'select' | 'multiselect'
  options?: string[]
  /** The default value, or its string representation. */
  default?: unknown
  min?: number
  max?: number
  /** Allows a `number` question to be left blank, in which case the answer is an empty string. */
  isOptional?: boolean
}

export type Answer = string | number | boolean | string[]

export const getQuestionType = ({ type, options }: Question): NonNullable<Question['type']> =>
  type ?? (options?.length ? 'select' : 'text')
export const getDefaultValues = (question: Question): string[] =>
  [question.default ?? []].flat().map(String).filter(Boolean)

/** Returns a validation error message, or `undefined` if `question` is valid. */
export function questionFault(question: Question): string | undefined {
  const { options = [], min = -Infinity, max = Infinity } = question
  const [type, defaults] = [getQuestionType(question), getDefaultValues(question)]
  if (!question.message.trim()) return 'the message is empty'
  if (defaults.length > 1 && type !== 'multiselect') return `a ${type} accepts one default, not ${defaults.length}`
  if (type === 'number' && min > max) return `min (${min}) is greater than max (${max})`
  if (type === 'number' && defaults[0] && validateNumberInput(defaults[0], question)) {
    return `the default must be a number from min to max, not ${JSON.stringify(defaults[0])}`
  }
  if (type === 'confirm' && !/^(true|false|yes|no|)$/i.test(defaults.join())) {
    return `the default must be true or false, not ${JSON.stringify(defaults[0])}`
  }
  if (type !== 'select' && type !== 'multiselect') return undefined
  if (options.length === 0) return `a ${type} needs options`
  const invalidDefault = defaults.find((value) => !options.includes(value))
  return invalidDefault && `the default ${JSON.stringify(invalidDefault)} is not among the options`
}

export function validateNumberInput(input: string, { min = -Infinity, max = Infinity }: Question): string | undefined {
  const number = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(input.trim()) ? Number(input) : Number.NaN
  if (!Number.isFinite(number)) return 'Enter a number, such as 1200 or 2.5'
  if (isRounded(input.trim())) return 'Enter at most 15 digits; more would be rounded'
  if (number < min) return `Enter at least ${min}`
  if (number > max) return `Enter at most ${max}`
}
