; Pick one of several items. Returns [label, index].
(defcomponent radio-list (title items selected-index)
  (state
    (last (- (len items) 1))
    (marked (clamp (floor selected-index) 0 last))
    (pointer marked))

  (view
    (when title (text title :accent))
    (each label items
      (let ((here (= __index__ pointer)) (on (= __index__ marked)))
        (text (if here "> " "  ") (if on "(•) " "( ) ") label :bold here :focus here)))
    (text "↑/↓ move · Space mark · Enter confirm · Esc cancel" :muted))

  (bind :up (set! pointer (clamp (- pointer 1) 0 last)))
  (bind :down (set! pointer (clamp (+ pointer 1) 0 last)))
  (bind :home (set! pointer 0))
  (bind :end (set! pointer last))
  (bind :space (set! marked pointer))
  (bind :enter (if (< last 0) (cancel) (emit (list (nth items marked) marked)))))
