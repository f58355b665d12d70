// Converts an elicitation schema property to a `Question`, and the answer to a property value.
import type { Answer, Question } from 'pipechat/kit'

const NO_ANSWER_LABEL = '(no answer)'

interface EnumSchema {
  enum?: string[]
  enumNames?: string[]
  oneOf?: { const: string; title: string }[]
  anyOf?: EnumSchema['oneOf']
}

/** The SDK has already validated it as one of the protocol's flat property schemas. */
export interface PropertySchema extends EnumSchema, Record<string, unknown> {
  type: 'string' | 'number' | 'integer' | 'boolean' | 'array'
  title?: string
  description?: string
  minimum?: number
  maximum?: number
  items?: EnumSchema
}

export interface FormField {
  name: string
  schema: PropertySchema
  question: Question
  /** Returns `undefined` for an optional field with an empty answer. */
  parseAnswer(answer: Answer): Answer | undefined
}

/** Maps labels to enum values. A duplicate title is disambiguated by appending its value. */
function getChoicesByLabel({ enum: values = [], enumNames = [], oneOf, anyOf }: EnumSchema): Map<string, string> {
  const choices = oneOf ?? anyOf ?? values.map((value, index) => ({ const: value, title: enumNames[index] ?? value }))
  const valuesByLabel = new Map<string, string>()
  for (const { const: value, title } of choices) {
    valuesByLabel.set(valuesByLabel.has(title) || title === NO_ANSWER_LABEL ? `${title} (${value})` : title, value)
  }
  return valuesByLabel
}

export function createFormField(name: string, schema: PropertySchema, isRequired: boolean): FormField {
  const { type, title = name, description, minimum: min, maximum: max } = schema
  const message = [title, description && `(${description})`, !isRequired && '[optional]'].filter(Boolean).join(' ')
  const choices = getChoicesByLabel(schema.items ?? schema)
  const options = [...choices.keys()]
  const defaultLabels = options.filter((label) => [schema.default].flat().includes(choices.get(label)))
  const omitEmptyAnswer = (answer: Answer) => (!isRequired && String(answer) === '' ? undefined : answer)
  const createField = (
    question: Omit<Question, 'message'>,
    parseAnswer: FormField['parseAnswer'] = omitEmptyAnswer,
  ): FormField => ({
    name,
    schema,
    question: { message, default: schema.default, ...question },
    parseAnswer,
  })

  if (type === 'boolean') return createField({ type: 'confirm', default: schema.default ?? false })
  if (type === 'number' || type === 'integer') return createField({ type: 'number', min, max, isOptional: !isRequired })
  if (options.length === 0) return createField({ type: 'text' })
  if (type === 'array') {
    const parseAnswer = (labels: Answer) =>
      omitEmptyAnswer((labels as string[]).flatMap((label) => choices.get(label) ?? []))
    return createField({ type: 'multiselect', options, default: defaultLabels }, parseAnswer)
  }
  const parseAnswer = (label: Answer) => choices.get(label as string)
  return createField(
    { type: 'select', options: isRequired ? options : [NO_ANSWER_LABEL, ...options], default: defaultLabels },
    parseAnswer,
  )
}
